"""Django's tasks, as Django's own documentation describes them."""

import pytest

from tests.django.project import Project

pytestmark = pytest.mark.usefixtures("each_django")

TASKS = """
import functools
from django.tasks import default_task_backend, exceptions, signals
from actors.django import job_of

QUICK = RetryPolicy(attempts=2, first=0)

@task
def echo(first: int, /, second=2, *rest, flag=False, **others):
    return first, second, rest, flag, others

@task(takes_context=True)
@options(retry=QUICK)
async def flaky(context, fail):
    if context.attempt <= fail:
        raise User.DoesNotExist(f"attempt {context.attempt}")
    result = context.task_result
    return [result.id, result.status, len(result.errors), await User.objects.acount()]

@task
@options(retry=QUICK, timeout="200ms")
def broken(how):
    return {"exit": lambda: os._exit(3), "hang": lambda: time.sleep(60), "not json": datetime.now}[how]()

for name in ("enqueued", "started", "finished"):
    def receive(sender, task_result, name=name, **_):
        assert sender is type(task_result.task.get_backend())
        mark("signal", result=task_result.id, said=f"{name} {task_result.status}")
    getattr(signals, f"task_{name}").connect(receive, weak=False)

def ended(result):
    until(lambda: result.refresh() or result.is_finished)
    return result
"""


def test_tasks_run_and_their_results_are_read_from_another_process(site, postgres):
    project = Project(site, postgres.database()).follow_the_manual()
    project.add("accounts/tasks.py", TASKS)
    project.ok("migrate")
    project.start()
    id = project.shell(
        """
        with pytest.raises(ZeroDivisionError), transaction.atomic():
            lost = echo.enqueue(0)
            lost.refresh()
            1 / 0
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            lost.refresh()
        when = datetime.now(UTC) + timedelta(seconds=1)
        later = echo.using(run_after=when).enqueue(1)
        faults = {how: broken.enqueue(how) for how in ("hang", "not json")}
        once, always = async_to_sync(flaky.aenqueue)(1), flaky.enqueue(fail=2)

        assert ended(once).return_value == [once.id, "RUNNING", 1, 0] and once.attempts == 2
        assert once.enqueued_at < once.started_at < once.last_attempted_at < once.finished_at
        assert ended(always).status == "FAILED" and always.attempts == 2
        assert issubclass(User.DoesNotExist, always.errors[0].exception_class)
        assert "attempt 2" in always.errors[1].traceback and "tasks.py" in always.errors[1].traceback
        assert ended(later).started_at >= when and echo.get_result(later.id).task.run_after == when

        assert [error.exception_class for error in ended(faults["hang"]).errors] == [TimeoutError] * 2
        assert ended(faults["not json"]).attempts == 1 and "not JSON" in faults["not json"].errors[0].traceback
        assert ended(broken.enqueue("exit")).errors[-1].exception_class is RunFailed
        print(once.id)
        """
    ).strip()
    assert sorted(each["said"] for each in site.marks("signal", result=id)) == [
        *("enqueued READY", "finished READY", "finished SUCCESSFUL", "started RUNNING", "started RUNNING")
    ]


def test_the_interface_is_djangos(offline):
    project = Project(offline, "db.sqlite3").follow_the_manual()
    project.add(
        "settings.py",
        """
        TASKS["default"]["QUEUES"] = ["default", "mail"]
        TASKS["dummy"] = {"BACKEND": "django.tasks.backends.dummy.DummyBackend"}
        """,
    )
    project.add("accounts/tasks.py", TASKS)
    project.add(
        "accounts/tasks.py",
        """
        def supplying(function):
            return functools.wraps(function)(lambda *args, **kwargs: function("supplied", *args, **kwargs))

        @task
        @supplying
        def decorated(given, number): return [given, number]

        @task
        @options(once_per="number", name="renamed")
        def keyed(number): return number

        @task
        @options(track=False)
        def untracked(): ...

        @task(backend="dummy")
        def foreign(): ...
        """,
    )
    project.add(
        "accounts/tests.py",
        """
        import sys
        from accounts.tasks import *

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
                    result.return_value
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
                for unknown in ("", "\\0", "' or 1 --", 7, untracked.enqueue().id):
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
                    ("accounts.tasks.echo", "succeeded"), ("renamed", "duplicate"), ("renamed", "succeeded")
                ]

            def test_a_receivers_error_does_not_repeat_a_task(self):
                signals.task_finished.connect(receiver := lambda **_: 1 / 0)
                self.addCleanup(signals.task_finished.disconnect, receiver)
                User.objects.create(username="first")
                assert self.done(flaky.enqueue(0)).return_value[1:] == ["RUNNING", 0, 1]
        """,
    )
    done = project.manage("test")
    assert done.returncode == 0 and "Ran 9 tests" in done.stderr, done.stderr
