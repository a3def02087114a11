"""The questions of someone on call, on real supervisors."""

import itertools

import pytest

from actors import UsageError
from supervisor import Admin
from tests.lab.relay import Relay
from tests.lab.waiting import until


def test_one_command_answers_each_question_over_three_hosts_without_the_code(site, postgres, tmp_path):
    site.env["STORE_URL"] = postgres.database()
    site.install("history/on_call")
    for host, jobs in ("a", "report"), ("b", "send_receipt"), ("c", "charge,unlisted,crash,noop"):
        site.start("--only", jobs, host=host)
    site.healthy(hosts=3)
    first, second = site.python("""
        send_receipt.send_many({"order_id": order_id} for order_id in (1, 2, 3, 471, 4711, 47110))
        print(charge.send(8), charge.send(9))
    """).split()
    (charging,) = site.wait_for("charging")
    site.wait_for("sent", 3)
    site.letters(3)
    slots = site.wait_for("reported", 3)
    (laptop := tmp_path / "laptop").mkdir()
    elsewhere = {"file": site.name, "cwd": laptop, "STATE_DIRECTORY": str(laptop), "PWD": str(laptop)}

    # What is running, and where is it stuck?
    shown = site.ok("running", "--stack", "--job", "charge", **elsewhere)
    for text in first, f"pid {charging['pid']}", '{"order_id":8}', 'gate("the bank answers")':
        assert text in shown

    # What became of order 4711?
    def order():
        return site.json("history", "--where", "order_id=4711", **elsewhere)

    failed, succeeded = until(lambda: len(found := order()) == 2 and found)
    assert (failed["outcome"], succeeded["outcome"], succeeded["attempt"]) == ("retried", "succeeded", 2)
    assert "the mail server is slow" in failed["error"]
    assert [line["text"] for line in failed["log"]] == ["mailing order 4711"]

    # Did the report run at each slot?
    def reports():
        entries = site.json("history", "--job", "report", "--newer-than", "7d", "--count", "1000", **elsewhere)
        return [entry["id"] for entry in entries if entry["outcome"] == "succeeded"]

    until(lambda: reports()[: len(slots)] == [slot["id"] for slot in slots])

    # What failed overnight? Replay one kind of failure.
    groups = site.json("dead", "groups", **elsewhere)
    assert [(group["exception"], group["count"]) for group in groups] == [("KeyError", 2), ("ValueError", 1)]
    site.open("mended")
    site.ok("dead", "replay", "--group", groups[0]["id"], **elsewhere)
    assert {mark["order_id"] for mark in site.wait_for("sent", 5)[3:]} == {1, 2}

    # Why has this not started?
    assert "limit bank" in site.ok("runs", "show", second, **elsewhere)

    # Has a loop stopped?
    site.host("a").stop()
    assert "report: it has no live, subscribed actor" in site.run("status", **elsewhere).stdout


def test_without_a_store_each_host_has_every_slot_and_its_own_tasks_and_counts_all_runs(site, broker):
    site.install("history/on_call", WITH_LIMIT=False)
    site.start("--only", "report", host="a")
    site.start("--only", "send_receipt,unlisted,crash,noop", host="b")
    site.python("""
        unlisted.send()
        crash.send()
        send_receipt.send(3)
        noop.send_many({"number": number} for number in range(3000, -1, -1))
    """)
    site.wait_for("last")
    with (
        Admin(site.name, broker=broker.url, state_dir=site.folder / "state-a") as on_a,
        Admin(site.name, broker=broker.url, state_dir=site.folder / "state-b") as on_b,
    ):
        until(lambda: on_b.history(job="report").items and on_a.history(job="report").items)
        assert (on_a.history(job="noop").items, "only the tasks that ran on this host" in on_a.history().notes[0]) == (
            [],
            True,
        )
        until(lambda: sum(bucket.succeeded for bucket in on_b.activity("noop", period="1h")) == 3001)
        until(lambda: sum(bucket.failed for bucket in on_b.activity_by_job(period="7d")["send_receipt"]) == 2)

        pages = [on_b.history(job="noop", count=700)]
        while pages[-1].next:
            pages.append(on_b.history(job="noop", count=700, after=pages[-1].next))
        listed = [entry.id for entry in itertools.chain(*(page.items for page in pages))]
        assert len(listed) == len(set(listed)) >= 1000
        if len(listed) < 3001:
            assert f"Gap: {3001 - len(listed):,} more of noop" in on_b.history(job="noop", count=5000).notes[1]

        (killed,) = until(lambda: on_b.history(outcome="killed").items)
        assert (killed.job, [line.text for line in killed.log]) == ("crash", ["last words"])
        assert [entry.outcome for entry in on_b.history(job="send_receipt", outcome="failed").items] == [
            "dead",
            "retried",
        ]
        site.wait_for("unlisted")
        assert "history=False is set for unlisted." in on_b.history(job="unlisted").notes
        for filters, hint in [
            ({"job": "nop"}, "noop"),
            ({"outcome": "succeded"}, "succeeded"),
            ({"where": {"orderid": 1}}, "order_id"),
            ({"newer": "1h"}, "newer_than"),
        ]:
            with pytest.raises(UsageError, match=f"Did you mean '{hint}'"):
                on_b.history(**filters)


def test_jobs_go_on_while_the_store_is_down_and_history_catches_up(site, postgres, broker):
    url = postgres.database()
    site.install("history/on_call", WITH_LIMIT=False)
    with Relay(postgres.port) as relay, Admin(site.name, broker=broker.url, store=url) as admin:
        host = site.start("--only", "noop", STORE_URL=relay.url(url))
        until(lambda: site.json("status", STORE_URL=url)["hosts"])  # `admin` learns of the app from a supervisor
        site.python("noop.send(1)")
        until(lambda: admin.history().items)
        relay.cut()
        site.python('noop.send_many({"number": number} for number in range(200, -1, -1))')
        site.wait_for("last")
        assert host.stop() == 0  # it leaves what it could not write to the next supervisor
        relay.heal()
        site.start("--only", "noop", STORE_URL=relay.url(url))
        until(lambda: len(admin.history(count=1000).items) == 202)
