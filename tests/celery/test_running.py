"""An adopted app on a real supervisor."""

from tests.lab.waiting import until

HELP = """
import pytest
from celery import chord, exceptions
def get(result):
    return result.get(timeout=40, interval=0.05)
def error(result):
    with pytest.raises(Exception) as raised:
        get(result)
    return type(raised.value).__name__
"""


def test_an_adopted_app_keeps_its_results_limits_signals_and_schedule(site):
    site.install("celery/shop")
    site.env["STORE_URL"] = str(site.folder / "store.sqlite3")
    host = site.start()
    site.python(
        HELP
        + """
assert get((add.s(1, 2) | add.s(3)).delay()) == 6
assert get(chord(add.s(n, n) for n in range(3))(total.s())) == 6
assert get(add.apply_async((4, 4), countdown=0.2)) == 8
assert get(soft.delay()) == "cleaned up"
assert error(add.apply_async((9, 9), countdown=0.2, expires=0.1)) == "TaskRevokedError"
assert error(fail.delay("hunter2-hunter2")) == "KeyError"
assert error(slow.apply_async(time_limit=0.2)) == "TimeLimitExceeded"
assert error(slow.apply_async(kwargs={"is_stubborn": True}, time_limit=0.2)) == "TimeLimitExceeded"
assert error(crash.delay()) == "WorkerLostError"
assert get(crash_once.delay()) == "survived"
assert error(celery_app.send_task("this.s")) == "NotRegistered"
native.send(100)
"""
    )
    site.wait_for("added", sum=101)
    assert not site.marks("added", sum=18)
    assert len(site.marks("crashing")) == 1
    assert site.wait_for("tick")[0]["got"] == ["a", 2]

    letters = site.letters(5)
    failed = sorted(letter["job"] for letter in letters)
    assert failed == ["celery.by_name", "jobs.crash", "jobs.fail", "jobs.slow", "jobs.slow"]
    assert "Beautiful is better" not in host.log  # which an import of `this` would print
    for words in ["history"], ["dead", "list"]:
        until(lambda words=words: site.json(*words, "--job", "jobs.fail"))
        assert site.json(*words, "--job", "jobs.fail")[0]["arguments"] == '{"password":"***"}'
    table = site.run("status").stdout
    assert ("celery.by_name" in table, "celery.starmap" in table) == (True, False)

    site.open("mended")
    site.ok("dead", "replay", "--job", "jobs.fail")
    until(lambda: any("mended" in each.read_text() for each in (site.folder / "results").iterdir()), 30, "the replay")

    site.python(
        HELP
        + """
from tests.lab.probe import Marks
from tests.lab.waiting import until
running, waiting = tracked.delay("running"), tracked.apply_async(["waiting"], countdown=600)
until(lambda: Marks(os.environ["PROBE_FILE"])("tracked"), 30, "the start")
waiting.revoke()
running.revoke(terminate=True)
assert [error(waiting), error(running)] == ["TaskRevokedError"] * 2
"""
    )
    assert host.stop() == 0
    sent = [each["name"] for each in site.marks("signal")]
    assert sent[:4] == ["celeryd_init", "worker_init", "worker_ready", "worker_process_init"]
    assert (sent.count("worker_init"), sent[-1]) == (1, "worker_process_shutdown")


def test_sentry_gets_one_event_for_each_failure(site):
    site.install("celery/sentry")
    host = site.start("--only", "celery")  # the default queue's group
    site.python("fail.delay(), slow.delay(), crash.delay()")
    site.letters(3)
    assert host.stop() == 0
    assert sorted(each["of"] for each in site.marks("event")) == ["crash", "fail", "slow"]
