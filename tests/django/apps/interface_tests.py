import sys
from datetime import datetime, timedelta

import pytest
from accounts.tasks import decorated, echo, flaky, foreign, keyed, untracked
from django.contrib.auth.models import User
from django.db import transaction
from django.tasks import default_task_backend, exceptions, signals
from django.test import TestCase

from actors import BadArguments, UsageError
from actors.django import app, job_of, options
from actors.testing import Sandbox


class Interface(TestCase):
    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(app))

    def done(self, result):
        self.sandbox.drain()
        return result.task.get_result(result.id)

    def test_arguments_come_as_they_were_given_after_a_trip_through_json(self):
        result = echo.using(queue_name="mail").enqueue("no int", (1, 2), 3, flag=b"x", more={1: 2})
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        with pytest.raises(ValueError):
            _ = result.return_value
        stored = self.done(result)
        assert stored.return_value == ["no int", [1, 2], [3], "x", {"more": {"1": 2}}]
        assert (stored.args, stored.kwargs, stored.task) == (result.args, result.kwargs, result.task)
        assert self.done(echo.enqueue(1, second=3)).kwargs == {"second": 3}
        assert self.done(decorated.enqueue(7)).return_value == ["supplied", 7]
        assert self.done(decorated.enqueue(number=7)).return_value == ["supplied", 7]

    def test_what_cannot_run_is_refused_at_once(self):
        with pytest.raises(TypeError):
            echo.enqueue(datetime.now())
        for args, kwargs in ((), {}), ((1, 2), {}), ((1,), {"number": 1}), ((), {"nuber": 1}):
            with pytest.raises(BadArguments):
                keyed.enqueue(*args, **kwargs)
        for wrong in {"priority": 1}, {"queue_name": "none"}, {"run_after": datetime(2030, 1, 1)}:
            with pytest.raises(exceptions.TaskException):
                echo.using(**wrong)
        with pytest.raises(exceptions.TaskException, match="no supervisor has a job"):
            foreign.using(backend="default")
        with pytest.raises(UsageError, match="on top"):
            options(timeout=1)(echo)
        echo.using(backend="dummy").enqueue(1)
        assert self.sandbox.sent == []

    def test_a_result_is_found_only_by_its_id_and_its_task(self):
        id = echo.enqueue(1).id
        assert default_task_backend.get_result(id).task == echo
        with pytest.raises(exceptions.TaskResultMismatch):
            keyed.get_result(id)
        for unknown in ("", "\0", "' or 1 --", 7, untracked.enqueue().id):
            with pytest.raises(exceptions.TaskResultDoesNotExist):
                default_task_backend.get_result(unknown)

    def test_a_result_can_be_read_in_the_transaction_that_made_it(self):
        with transaction.atomic():
            (result := echo.enqueue(1)).refresh()
        assert self.done(result).is_finished

    def test_a_row_that_names_another_module_imports_nothing(self):
        id = echo.enqueue(1).id
        app.destination.store(app).use(lambda db: db.execute("update perennial_runs set job = 'this.main'"))
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            default_task_backend.get_result(id)
        assert "this" not in sys.modules

    def test_our_options_and_methods_apply(self):
        keyed.enqueue(1), keyed.enqueue(number=1)
        cancelled = echo.using(run_after=self.sandbox.now + timedelta(hours=1)).enqueue(1)
        job_of(echo).cancel(cancelled.id)
        job_of(echo).schedule("hourly", every="1h", arguments={"first": 1})
        cancelled = self.done(cancelled)
        assert (cancelled.status, cancelled.attempts) == ("FAILED", 0)
        assert "cancelled" in cancelled.errors[0].traceback
        assert sorted((run.job, run.outcome) for run in self.sandbox.runs) == [
            ("accounts.tasks.echo", "succeeded"),
            ("renamed", "duplicate"),
            ("renamed", "succeeded"),
        ]

    def test_a_receivers_error_does_not_repeat_a_task(self):
        signals.task_finished.connect(receiver := lambda **_: 1 / 0)
        self.addCleanup(signals.task_finished.disconnect, receiver)
        User.objects.create(username="first")
        assert self.done(flaky.enqueue(0)).return_value[1:] == ["RUNNING", 0, 1]
