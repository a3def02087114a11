import pytest
from accounts.jobs import count, count_plainly, hourly, register, welcome
from accounts.tasks import count_users
from django.contrib.auth.models import User
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase

from actors import BadArguments, Event, UsageError
from actors.django import app
from actors.testing import Sandbox


class WithNoSandbox(TestCase):
    def test_sends_are_checked_and_go_nowhere(self):
        register("first")
        hourly.trigger()
        app.publish(Event("anything"))
        with pytest.raises(BadArguments):
            welcome.send("one")
        id = count.send()
        assert count.status(id).state == "waiting"
        with pytest.raises(UsageError, match="Sandbox"):
            count.wait(id)

    async def test_async_sends_too(self):
        await welcome.send_async(1)


class WithNoDatabase(SimpleTestCase):
    def test_a_send_needs_none(self):
        count_users.enqueue("f").refresh()


class InASandbox:
    def test_only_what_commits_runs_and_async_handlers_see_the_rows(self):
        with Sandbox(app) as sandbox:
            with pytest.raises(ZeroDivisionError), transaction.atomic():
                register("rolled back")
                count.send()
                raise ZeroDivisionError
            register("kept")
            with transaction.atomic():
                id = count.send()
            sandbox.drain()
            assert count.status(id).result == User.objects.count() == 1
        assert sorted((run.job, run.outcome) for run in sandbox.runs) == [
            ("count", "succeeded"),
            ("welcome", "succeeded"),
        ]

    async def test_both_kinds_of_handler_see_an_async_tests_rows(self):
        await User.objects.acreate(username="first")
        async with Sandbox(app):
            for job in (count, count_plainly):
                assert await job.wait_async(await job.send_async()) == 1


class RolledBack(InASandbox, TestCase): ...


class Flushed(InASandbox, TransactionTestCase): ...
