"""A project's own tests, written as for an eager Celery."""

import contextlib

import pytest
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models.signals import pre_delete
from django.test import TestCase, TransactionTestCase

from actors.django import app
from actors.testing import Sandbox

counts = []


@app.task
def count() -> None:
    counts.append(User.objects.count())


@app.task(track=True)
async def count_async() -> None:
    counts.append(await User.objects.acount())


@app.task
def fail() -> None:
    raise ZeroDivisionError


class Eager:
    databases = frozenset({"default", "other"})

    def setUp(self):
        counts.clear()
        self.enterContext(Sandbox(app, eager=True))

    def test_a_send_outside_a_transaction_runs_at_once(self):
        User.objects.create(username="first")
        count.send()
        count_async.send()
        assert counts == [1, 1]

    def test_a_send_inside_one_runs_at_its_commit(self):
        with transaction.atomic():
            with transaction.atomic():
                count.send()
                count_async.send()
            User.objects.create(username="first")
            assert counts == []
        assert counts == [1, 1]

    def test_one_that_is_rolled_back_never_runs(self):
        with contextlib.suppress(KeyError), transaction.atomic():
            count.send()
            raise KeyError
        assert counts == []

    def test_a_send_from_a_signal_runs_once_the_delete_is_over(self):
        def send(**_):
            count.send()

        pre_delete.connect(send, User)
        self.addCleanup(pre_delete.disconnect, send, User)
        User.objects.create(username="first").delete()
        assert counts == [0]

    def test_with_two_databases_it_runs_when_both_have_committed(self):
        for outer, inner in (("default", "other"), ("other", "default")):
            for fails in (True, False):
                with transaction.atomic(outer):
                    with transaction.atomic(inner):
                        count.send()
                    assert counts == []
                    transaction.set_rollback(fails, outer)
                assert counts == ([] if fails else [0])
                counts.clear()

    def test_a_handlers_error_comes_out_and_the_test_can_go_on(self):
        with pytest.raises(ZeroDivisionError), transaction.atomic():
            Group.objects.create(name="kept")
            fail.send()
        assert Group.objects.count() == 1

    async def test_async_sends_run_at_once_too(self):
        await User.objects.acreate(username="first")
        await count.send_async()
        await count_async.send_async()
        assert counts == [1, 1]


class RolledBack(Eager, TestCase): ...


class Flushed(Eager, TransactionTestCase): ...
