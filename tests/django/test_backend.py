"""Django's tasks, as Django's own documentation describes them."""

import pytest

from tests.django.project import Project

pytestmark = pytest.mark.usefixtures("each_django")


def test_tasks_run_and_their_results_are_read_from_another_process(site, postgres):
    project = Project(site, postgres.database()).follow_the_manual()
    project.append("accounts/tasks.py", "tasks_and_signals")
    project.ok("migrate")
    project.start()
    id, long = project.shell(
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

        from actors.django import job_of
        assert "inside an atomic() block" in ended(stepwise.enqueue(True)).errors[0].traceback
        long = stepwise.enqueue(False)
        until(lambda: job_of(stepwise).status(long.id).due is None)
        with pytest.raises(ZeroDivisionError), transaction.atomic():
            job_of(stepwise).signal(long.id, "answer", 41) / 0
        job_of(stepwise).signal(long.id, "answer", 42)
        assert ended(long).return_value == 42
        print(once.id, long.id)
        """
    ).split()
    assert not site.marks("signal", result=long, said="finished FAILED")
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
    project.append("accounts/tasks.py", "tasks_and_signals")
    project.append("accounts/tasks.py", "tasks_with_options")
    project.append("accounts/tests.py", "interface_tests")
    done = project.manage("test")
    assert done.returncode == 0 and "Ran 9 tests" in done.stderr, done.stderr
