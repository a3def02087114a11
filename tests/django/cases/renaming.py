"""Uses the product as if Django or asgiref had renamed one of the undocumented names that it needs."""

import contextlib
from unittest import mock

import pytest
from asgiref.sync import SyncToAsync
from django.apps import apps
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.test import utils

from actors import UsageError
from actors.django import app
from actors.django.commits import AfterAllCommits
from actors.django.connections import managed_connections
from actors.django.internals import shared_sync_thread


@app.task(track=True)
def note() -> None: ...


@contextlib.contextmanager
def missing(owner, name):
    value = vars(owner)[name]
    delattr(owner, name)
    try:
        with pytest.raises(UsageError, match=f"needs `{name}`"):
            yield
    finally:
        setattr(owner, name, value)


def run_nothing():
    with contextlib.contextmanager(managed_connections)():
        pass


def each_loss_is_named():
    def renamed_set_up():
        utils._TestState.saved = {}

    renaming = mock.patch.object(utils, "setup_test_environment", renamed_set_up)
    with renaming, pytest.raises(UsageError, match="needs `saved_data`"):
        note.send()
    with missing(utils, "_TestState"):
        note.send()
    with missing(apps, "apps_ready"):
        note.schedule("any", every="1h")

    connection = connections["default"]
    with transaction.atomic():
        for name in ("in_atomic_block", "atomic_blocks"):
            with missing(connection, name):
                note.send()
        with missing(connection.atomic_blocks[0], "_from_testcase"):
            note.send()
        with transaction.atomic("other"):
            waiting = AfterAllCommits(pytest.fail, [], connection)
            with missing(connection, "run_on_commit"):
                waiting._write_if_due()
        transaction.set_rollback(True)
    with missing(connection, "autocommit"):
        note.send()

    with missing(connection, "queries_log"):
        run_nothing()
    for name in ("context_to_thread_executor", "thread_sensitive_context"):
        with missing(SyncToAsync, name):
            run_nothing()
    with missing(SyncToAsync, "single_thread_executor"):
        shared_sync_thread()
    for name in ("inc_thread_sharing", "dec_thread_sharing"):
        with missing(BaseDatabaseWrapper, name):
            run_nothing()
