"""What an operator sees of the store."""

import urllib.request

import pytest

from supervisor.private_broker.ports import Port
from tests.lab.waiting import until


def test_status_and_the_metrics_show_what_waits_and_schedules_that_are_late_failing_or_stranded(site, tmp_path):
    site.env["STORE_URL"] = str(tmp_path / "store.sqlite3")
    site.install("tracked/waiting_and_failing", WITH_FORMER_TASK=True)
    site.python("""
        push.send_many([{}] * 5)
        push.later("1h").send()
        sync.schedule("failing", every="1h", arguments={"code": "1 / 0"})
        former.schedule("stranded", every="1h")
    """)
    site.install("tracked/waiting_and_failing")
    port = Port()
    port.release()
    site.start("--metrics", str(port.number))
    expected = "push has a run at 3/10 writing, 4 waiting for the limit partner, 1 for later"
    until(lambda: expected in (shown := site.run("status").stdout) and "failed for 1 of its schedules" in shown)
    assert "schedules of former, which is no tracked task" in site.run("status").stdout

    def metrics():
        with urllib.request.urlopen(f"http://127.0.0.1:{port.number}") as answer:
            return answer.read().decode()

    until(lambda: f'perennial_limited{{app="{site.name}",limit="partner",name="push"}} 4.0' in metrics())
    assert f'perennial_outbox_age_seconds{{app="{site.name}"}} 0.0' in metrics()
    site.python("""
        sync.send("gate('never')")
        sync.schedule("late", every="1h", arguments={"code": "1"})
    """)
    until(lambda: any("its schedules run" in problem for problem in site.json("status")["problems"]))


@pytest.mark.slow_on_sqlite
def test_one_failing_schedule_among_many_is_only_counted_and_starved_ones_are_unhealthy(keyed):
    keyed.install("tracked/waiting_and_failing")
    keyed.python("""
        for number in range(5):
            sync.schedule(number, every="1h", arguments={"code": f"1 / {number}"})
        push.send()
    """)
    keyed.start()
    until(
        lambda: "5 scheduled, 1 whose last slot failed" in (done := keyed.run("status")).stdout and not done.returncode
    )
    keyed.python("""
        push.schedule("daily", every="1d")
        push.schedule("starved", every="1s")
    """)
    until(lambda: "for the limit partner, and has missed a slot" in keyed.run("status").stdout)
    keyed.python('push.unschedule("starved")')
    keyed.healthy()  # the daily one has waited as long, but can still make its slot
