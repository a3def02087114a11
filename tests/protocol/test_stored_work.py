"""The work that release 0.3.3 left in a store is whole, and goes on under today's supervisor."""

import json
import time
from collections import Counter
from datetime import datetime

import pika
import pytest

from actors.messages.envelope import digest, short_id
from actors.messages.topology import Topology
from tests.lab.waiting import until
from tests.protocol import old_stores

pytestmark = pytest.mark.skipif(time.time() > 2_050_000_000, reason="the ten years for which some of it waits are over")

AS_SEEN = """
    import json, msgspec
    runs = {{case: app.jobs[job].status(id) for case, (job, id) in {runs}.items()}}
    print(json.dumps(msgspec.to_builtins({{"runs": runs, "schedules": report.schedules()}})))
"""
# Each run that has to follow the upgrade, with its attempt.
TO_RUN = {
    "render": {"waiting": 1, "later": 1, "expires in years": 1, "hang part": 1, "fail once": 2, "snooze once": 1}
    | {"reject part, retried": 1},
    "join": dict.fromkeys(
        ["open join", "chained join", "new join", "join of any ending", "dead join of a retried part"], 1
    ),
    "post": {"hang a1": 1, "a2": 1, "a3": 1, "fail b1": 2, "b2": 1, "b3": 1},
    "call": {"other customer's call": 1},
    "index": {"x3": 1, "y2": 1},
    "charge": {"fail charge": 2, "hang charge": 1},
    "welcome": {"fail row": 2, "new row": 1},
    "mail": {"in the outbox": 1, "in the outbox, for later": 1},
    "greet": {"event in the outbox": 1},
}


class Upgrade:
    """A site with today's code, and with the store that 0.3.3 left."""

    def __init__(self, site, store_url):
        self.site, self.store_url = site, store_url
        site.name, site.env["STORE_URL"] = "stored", store_url
        site.install("stored_work")
        site.open("upgraded")
        self.folder = old_stores.restore("0.3.3", store_url)
        old_stores.list_dead_actors(site, self.folder)
        self.before = json.loads((self.folder / "seen.json").read_bytes())
        self.ids = self.before["ids"]

    def now(self, *cases):
        runs = {case: (run["job"], run["id"]) for case, run in self.before["runs"].items() if case in cases}
        return json.loads(self.site.python(AS_SEEN.format(runs=runs)))

    def states(self, *cases):
        return {case: run["state"] for case, run in self.now(*cases)["runs"].items()}

    def ran(self, case):
        return self.site.wait_for("ran", case=case)[0]

    def queue_old_letters(self, broker):
        dead = Topology("stored").dead
        with broker.channel() as channel:
            for letter in json.loads((self.folder / "letters.json").read_bytes()):
                properties = pika.BasicProperties(**letter["properties"])
                channel.basic_publish(dead.exchange, dead.key, letter["body"].encode(), properties)
            channel.basic_qos(prefetch_count=1)  # its answer follows the publishes

    def cases_with_letters(self):
        listed = self.site.json("dead", "list")
        cases = {id: case for case, id in self.ids.items()}
        return sorted(cases.get(letter["message_id"], letter["error"]) for letter in listed)


def test_every_run_and_schedule_reads_as_it_did(offline, store_url):
    upgrade = Upgrade(offline, store_url)
    now, before = upgrade.now(*upgrade.before["runs"]), upgrade.before
    assert {run["state"] for run in before["runs"].values()} == {
        "waiting", "running", "succeeded", "dead", "cancelled", "expired"
    }  # fmt: skip
    # For a retry under an order, 0.3.3 gave the time of its send. For a join about to die, it gave that moment.
    retry, failed = (datetime.fromisoformat(now["runs"]["fail b1"][time]) for time in ("due", "started"))
    assert 3600 <= (retry - failed).total_seconds() < 4000
    before["runs"]["fail b1"]["due"] = now["runs"]["fail b1"]["due"]
    before["runs"]["doomed join"]["due"] = None
    assert now["runs"] == before["runs"]
    assert now["schedules"] == [schedule | {"scope": ""} for schedule in before["schedules"]]


def test_waiting_work_runs_once_and_in_order_and_the_rest_stays_as_it_is(stored_site, store_url, broker):
    site = stored_site
    upgrade = Upgrade(site, store_url)
    host = site.start()
    expected = sorted((job, case, attempt) for job, cases in TO_RUN.items() for case, attempt in cases.items())
    runs = {case: upgrade.ran(case) for _, case, _ in expected}
    site.python("welcome.send('done key'); welcome.send('done row')")
    until(lambda: site.job("welcome")["duplicates"] == 2)

    assert {case: run["id"] for case, run in runs.items() if case in upgrade.ids} == {
        case: id for case, id in upgrade.ids.items() if case in runs
    }
    assert runs["waiting"]["extra"] == "UUID('00000000-0000-0000-0000-000000000007')"
    assert runs["join of any ending"]["parts"] == ["dead", "succeeded"]
    assert runs["open join"]["parts"] == ["succeeded", "succeeded"]
    assert [runs[case]["parts"] for case in ("chained join", "dead join of a retried part")] == [["succeeded"]] * 2
    assert [runs[case]["is_first"] for case in TO_RUN["charge"]] == [False, False]
    assert runs["fail row"]["token"] == "UUID('00000000-0000-0000-0000-000000000002')"
    assert runs["fail row"]["id"] == short_id("welcome", '"fail row"')
    site.wait_for("posted", 6)
    for account, cases in ("a", ["hang a1", "a2", "a3"]), ("b", ["fail b1", "b2", "b3"]):
        steps = [(step["case"], step["what"]) for step in site.marks(account=account)]
        assert steps == [(case, what) for case in cases for what in ("ran", "posted")]

    states = {"hang until cancelled": "cancelled", "expires soon": "expired", "doomed join": "dead"}
    states |= dict.fromkeys(["x1", "x2", "y1"], "cancelled") | dict.fromkeys(
        ["in years", "second call", "c2"], "waiting"
    )
    until(lambda: upgrade.states(*states) == states, what=lambda: upgrade.states(*states))
    assert_the_schedules_go_on(upgrade)

    (told,) = site.wait_for("told")
    assert (told["error"], told["body"]) == (
        "Reject: no address for reject in an outage",
        '{"case":"reject in an outage"}',
    )
    upgrade.queue_old_letters(broker)
    letters = ["Reject: no address for reject row", "Reject: no address for reject slot"]
    letters += ["dead join", "reject in an outage", "reject part"]
    until(lambda: upgrade.cases_with_letters() == letters, what=upgrade.cases_with_letters)
    assert sorted((run["job"], run["case"], run["attempt"]) for run in site.marks("ran") if run["job"] != "report") == (
        expected
    )

    site.ok("dead", "replay", "--job", "render", "--all")
    for case in "reject part", "reject in an outage", "dead join", "doomed join":
        assert upgrade.ran(case)["id"] == upgrade.ids[case]
    until(lambda: upgrade.cases_with_letters() == letters[:2], what=upgrade.cases_with_letters)
    # Only the send for years later is left. The supervisor counts from time to time, and may have counted the replays.
    until(lambda: site.json("status")["outbox"] == 1)
    assert (len(site.marks("told")), "Traceback" in host.log) == (1, False)


def assert_the_schedules_go_on(upgrade):
    """Each that is due runs the latest slot that it has missed. One that was killed first runs that slot again."""
    site, before = upgrade.site, {each["name"]: each for each in upgrade.before["schedules"]}
    due = {"hourly": 1, "nightly": 1, "reject slot": 1, "hang slot": 2}
    for case, count in due.items():
        site.wait_for("ran", count, case=case)
    states = dict.fromkeys(due, "waiting") | {"paused": "paused", "stop slot": "stopped"}
    until(lambda: {each["name"]: each["state"] for each in upgrade.now()["schedules"]} == states)
    old_slots = {
        case: datetime.fromisoformat(before[case]["last_slot"]).timestamp() for case in due.keys() - {"nightly"}
    }
    assert upgrade.ran("hang slot")["due"] == pytest.approx(old_slots["hang slot"], abs=0.002)
    periods = (upgrade.ran("hourly")["due"] - old_slots["hourly"]) / 3600
    assert periods == pytest.approx(round(periods), abs=1e-5)
    # The clock may come to a new slot meanwhile.
    slots = Counter((run["case"], run["due"]) for run in site.marks("ran", job="report"))
    assert ({case for case, _ in slots}, set(slots.values())) == (due.keys(), {1})
    assert old_stores.query(upgrade.store_url, "select id from perennial_runs where id like '%removed'") == []


def test_a_run_that_had_returned_when_its_old_supervisor_lost_the_store_is_not_repeated(stored_site, tmp_path):
    """That is what happens on a host of 0.3.3 if a new process upgrades the store under it."""
    site = stored_site
    upgrade = Upgrade(site, str(tmp_path / "store.sqlite3"))
    (row,) = old_stores.query(
        upgrade.store_url, f"select id, seq, turn from perennial_runs where id = '{upgrade.ids['hang a1']}'"
    )
    (saved := site.folder / "state-a" / "runs" / f"{short_id('stored', ['post'])}.json").parent.mkdir()
    saved.write_text(json.dumps({"version": 1, "done": {"type": "done", "finished": [digest(*row)], "ended": {}}}))
    site.start("--only", "post")
    upgrade.ran("a3")
    assert [run["case"] for run in site.marks("ran", account="a")] == ["a2", "a3"]
    assert upgrade.states("hang a1") == {"hang a1": "succeeded"}
