import contextlib
import sys
import unittest

import django
import psycopg
from django import test
from django.conf import settings
from django.db import connection, transaction

from actors import App, current
from actors.testing import Sandbox

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}
if sys.argv[1].startswith("postgres"):
    login = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": login.pop("dbname"), "OPTIONS": login}
settings.configure(DATABASES={"default": database})
django.setup()

app, ran = App("shop"), []


@app.task
def note(text: str):
    with contextlib.suppress(KeyError), transaction.atomic():
        assert current().once(connection)
        raise KeyError
    for _ in range(2):
        with transaction.atomic():
            if current().once(connection):
                ran.append(text)


class Checks:
    def test(self):
        ran.clear()
        with Sandbox(app) as sandbox:
            with contextlib.suppress(KeyError), transaction.atomic():
                note.within(connection).send("rolled back")
                raise KeyError
            with transaction.atomic():
                note.within(connection).send("kept")
                with contextlib.suppress(KeyError), transaction.atomic():
                    note.within(connection).send("savepoint")
                    raise KeyError
                sandbox.drain()
                assert ran == []
            note.within(connection).send("at once")
            sandbox.drain()
        assert ran == ["kept", "at once"], sandbox.runs


class NeverCommits(Checks, test.TestCase): ...


class Commits(Checks, test.TransactionTestCase): ...


unittest.main(argv=[""])
