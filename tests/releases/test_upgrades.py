"""The changelog's steps, taken from earlier releases that are running with every kind of work waiting."""

import itertools
import json
import os
import subprocess
import textwrap
from collections import Counter

import pytest

from tests.lab.site import ROOT
from tests.lab.waiting import until

pytestmark = pytest.mark.slow

COMMITS = {"0.2.0": "7589074", "0.3.3": "a291591"}
WAIT = 40  # as in apps/plain_work.py
HOSTS = "ab"


def unpack(release, folder):
    """Takes that release's code from git's history."""
    command = ["git", "-C", ROOT, "archive", COMMITS[release], "actors", "supervisor"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"release {release} is commit {COMMITS[release]}, so this needs git and a clone with all history")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


class Fleet:
    """Two hosts and a producer. `old` is the environment in which a process is of the old release."""

    def __init__(self, site, release):
        self.site = site
        self.old = {"PYTHONPATH": f"{unpack(release, site.folder / 'old')}{os.pathsep}{ROOT}"}
        self._producer = None
        self.ids = {}
        self.expected = {}  # each case that must run exactly once, with the release that must run it

    def start(self, host, release):
        self.site.start("--grace", "1s", host=host, PROBE_HOST=release, **self.old if release == "old" else {})

    def stop(self, host):
        assert self.site.host(host).stop() == 0

    def start_old_producer(self):
        self.stop_old_producer()
        self._producer = subprocess.Popen(
            [self.site.python_path, "producer.py"],
            cwd=self.site.folder,
            env=self.site.env | self.old,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def stop_old_producer(self):
        if self._producer:
            with self._producer:
                self._producer.kill()

    def try_to_produce(self, source):
        """Runs code in the old producer, where `send(sender, case)` notes the id in `ids`. Gives any traceback."""
        print(json.dumps(textwrap.dedent(source)), file=self._producer.stdin, flush=True)
        answer = json.loads(self._producer.stdout.readline())
        self.ids |= answer["ids"]
        return answer["error"]

    def produce(self, source):
        error = self.try_to_produce(source)
        assert not error, error

    def expect(self, release, *cases):
        self.expected |= dict.fromkeys(cases, release)

    def wait_for(self, what, *cases):
        return [self.site.wait_for(what, case=case, timeout=4 * WAIT)[0] for case in cases]

    def letters(self, **env):
        return {letter["message_id"] for letter in self.site.json("dead", "list", **env)}

    def assert_slots_go_on(self, job, period):
        """The job's slots keep their times across the upgrade, and none has run twice. Gives the slots' runs."""
        self.site.wait_for("slot", job=job, host="new", timeout=4 * WAIT)
        slots = self.site.marks("slot", job=job)
        assert slots[0]["host"] == "old"
        for earlier, later in itertools.pairwise(slots):
            periods = (later["due"] - earlier["due"]) / period
            assert round(periods) >= 1
            assert periods == pytest.approx(round(periods), abs=0.01)

    def assert_each_ran_once(self):
        self.wait_for("ran", *self.expected)
        runs = self.site.marks("ran")
        assert Counter(run["case"] for run in runs) == Counter(self.expected.keys())
        assert {run["case"]: run["host"] if self.expected[run["case"]] else None for run in runs} == self.expected
        assert all(run["id"] == self.ids[run["case"]] for run in runs if run["case"] in self.ids)

    def assert_waited(self, case, attempt):
        """Its second run began no sooner than its wait allows."""
        (ran,) = self.wait_for("ran", case)
        assert ran["t"] - self.site.marks("began", case=case)[0]["t"] >= WAIT / 2  # a retry's wait has jitter
        assert ran["attempt"] == attempt


class PlainWork:
    """Loops, tasks, events, dead letters and a pause."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.site = fleet.site

    def begin(self):
        fleet = self.fleet
        self.site.ok("pause", "paused", **fleet.old)
        until(lambda: self.site.job("paused", **fleet.old)["state"] == "paused")
        fleet.produce(
            """
            for case in "done mail", "reject mail", "hang mail":
                send(mail, case)
            for number in range(20):
                send(paused, f"queued {number}")
            """
        )
        fleet.wait_for("began", "done mail", "hang mail")
        self.site.wait_for("told", letter=fleet.ids["reject mail"])
        self.site.wait_for("slot", job="hourly")
        fleet.expect("old", "done mail")
        fleet.expect("new", "reject mail", "hang mail", *(f"queued {number}" for number in range(20)))

    def set_timers(self):
        self.fleet.produce(
            """
            send(mail, "fail mail")
            send(mail, "snooze mail")
            mark("began", case="later mail")
            send(mail.later(WAIT), "later mail")
            mail.later("1h").send("in an hour")
            """
        )
        self.fleet.wait_for("began", "fail mail", "snooze mail")
        self.fleet.expect("new", "fail mail", "snooze mail", "later mail")

    def send_meanwhile(self, when):
        self.fleet.produce(f"""
            send(mail, "mail {when}")
            send(mail.later(3), "later mail {when}")
            app.publish(registered, case="event {when}")
        """)
        self.fleet.expect(None, f"mail {when}", f"later mail {when}", f"event {when}")

    def check(self):
        fleet, site = self.fleet, self.site
        assert (site.job("paused")["state"], site.marks("began", job="paused")) == ("paused", [])
        site.ok("resume", "paused")
        until(lambda: fleet.ids["reject mail"] in fleet.letters())
        site.ok("dead", "replay", fleet.ids["reject mail"])
        fleet.assert_waited("fail mail", attempt=2)
        fleet.assert_waited("snooze mail", attempt=1)
        fleet.assert_waited("later mail", attempt=1)
        fleet.assert_slots_go_on("often", 1)
        fleet.assert_slots_go_on("seldom", WAIT)
        assert len(site.marks("slot", job="hourly")) == 1
        assert len(site.marks("told", letter=fleet.ids["reject mail"])) == 1


class KeyedWork(PlainWork):
    """Also `once_per=` and a spare line."""

    def begin(self):
        super().begin()
        self.fleet.produce("send(welcome, 'done key')")
        self.fleet.wait_for("ran", "done key", "old row")
        self.site.wait_for("read", after=1)
        self.fleet.expect("old", "done key", "old row")
        self.fleet.expect("new", "new row")

    def set_timers(self):
        self.fleet.produce("send(welcome, 'fail key')")
        super().set_timers()
        self.fleet.wait_for("began", "fail key")
        self.fleet.expect("new", "fail key")

    def check(self):
        self.site.python("welcome.send('done key'); welcome.send('old row')")
        until(lambda: self.site.job("welcome")["duplicates"] >= 2)
        super().check()
        self.fleet.assert_waited("fail key", attempt=2)
        assert not self.site.marks("read", host="new", after=0)


class TrackedWork(KeyedWork):
    """Also tracked runs, results, joins, limits, a debounce, schedules, `once` and the outbox."""

    def begin(self):
        super().begin()
        fleet = self.fleet
        fleet.produce(
            """
            for case in "done part", "reject part", "hang part":
                send(render, case)
            send(render.later("1h"), "cancelled")
            render.cancel(ids["cancelled"])
            send(join.after([ids["done part"], ids["hang part"]]), "open join")
            send(join.after([ids["reject part"]]), "dead join")
            send(call, "first call")
            send(call, "second call")
            report.schedule("scheduled", every=WAIT, arguments={"name": "scheduled"})
            report.schedule("scheduled hourly", every="1h", arguments={"name": "scheduled hourly"})
            """
        )
        fleet.wait_for("began", "done part", "hang part", "first call")
        until(lambda: {fleet.ids["reject part"], fleet.ids["dead join"]} <= fleet.letters(**fleet.old))
        self.site.wait_for("slot", job="scheduled")
        self.site.wait_for("slot", job="scheduled hourly")
        fleet.expect("old", "done part", "first call")
        fleet.expect("new", "reject part", "hang part", "open join", "dead join")

    def set_timers(self):
        self.fleet.produce(
            """
            send(render, "fail part")
            send(charge, "fail charge")
            for case in "fail post", "second post", "third post":
                send(post, case)
            send(index, "superseded edit")
            send(index, "last edit")
            mark("began", case="later part")
            send(render.later(WAIT), "later part")
            with transaction() as db:
                mark("began", case="later in the outbox")
                send(mail.within(db).later(WAIT), "later in the outbox")
            """
        )
        super().set_timers()
        self.fleet.wait_for("began", "fail part", "fail charge", "fail post")
        self.fleet.expect("new", "fail part", "fail charge", "fail post", "second post", "third post")
        self.fleet.expect("new", "last edit", "later part", "later in the outbox")

    def send_meanwhile(self, when):
        super().send_meanwhile(when)
        sends = {
            "part": "send(render, case)",
            "part in a transaction": "with transaction() as db: send(render.within(db), case)",
            "outbox": "with transaction() as db: send(mail.within(db), case)",
            "outbox event": "with transaction() as db: app.within(db).publish(registered, case=case)",
        }
        for name, source in sends.items():
            error = self.fleet.try_to_produce(f"case = '{name} {when}'\n{source}")
            if error:  # it must have stored nothing, which the count of runs shows
                assert when != "before", error
            else:
                self.fleet.expect(None, f"{name} {when}")

    def check(self):
        fleet, site = self.fleet, self.site
        until(lambda: fleet.ids["reject part"] in fleet.letters())
        site.ok("dead", "replay", fleet.ids["reject part"])
        super().check()
        for case in "fail part", "fail charge", "fail post":
            fleet.assert_waited(case, attempt=2)
        for case in "later part", "later in the outbox":
            fleet.assert_waited(case, attempt=1)
        join, charge, _ = fleet.wait_for("ran", "open join", "fail charge", "third post")
        assert join["parts"] == [{"of": "done part"}, {"of": "hang part"}]
        assert charge["is_first"] is False
        assert [run["case"] for run in site.marks("ran", job="post")] == ["fail post", "second post", "third post"]
        fleet.assert_slots_go_on("scheduled", WAIT)
        assert len(site.marks("slot", job="scheduled hourly")) == 1
        site.python(f"""
            ids = {fleet.ids}
            assert render.status(ids["done part"]).result == {{"of": "done part"}}
            assert render.status(ids["cancelled"]).state == "cancelled"
            assert call.status(ids["second call"]).state == "waiting"
        """)


@pytest.mark.parametrize(
    ("release", "store", "order"),
    [
        ("0.3.3", "postgres", "together"),
        ("0.3.3", "postgres", "host by host"),
        ("0.3.3", "sqlite", "together"),
        ("0.3.3", None, "host by host"),
        ("0.2.0", "postgres", "together"),
        ("0.2.0", "sqlite", "host by host"),
        ("0.2.0", None, "host by host"),
    ],
)
def test_work_that_waits_at_an_upgrade_runs_once_afterwards(site, request, release, store, order):
    fleet = Fleet(site, release)
    if store == "postgres":
        site.env["STORE_URL"] = request.getfixturevalue("postgres").database(store_on_path=False)
    elif store:
        site.env["STORE_URL"] = str(site.folder / "store.sqlite3")
    is_tracked = store and release == "0.3.3"
    site.install("releases/plain_work", "plain_work.py")
    site.install("releases/tracked_work" if is_tracked else "releases/plain_work")
    work = (TrackedWork if is_tracked else KeyedWork if store else PlainWork)(fleet)
    site.install("releases/producer", "producer.py")
    request.addfinalizer(fleet.stop_old_producer)

    assert site.python("import actors; print(actors.__file__)", **fleet.old).startswith(str(site.folder))
    fleet.start_old_producer()
    for host in HOSTS:
        fleet.start(host, "old")
    until(lambda: len(site.json("status", **fleet.old)["hosts"]) == len(HOSTS), 60)
    work.begin()
    site.ok("check")
    site.ok("doctor")
    work.set_timers()

    if order == "together":
        for host in HOSTS:
            fleet.stop(host)
        work.send_meanwhile("before")
        site.open("upgraded")
        for host in HOSTS:
            fleet.start(host, "new")
    else:
        fleet.stop("a")
        work.send_meanwhile("before")
        fleet.start("a", "new")
        until(lambda: len(site.json("status")["hosts"]) == len(HOSTS), 60)
        until(lambda: site.run("dead", "list").returncode == 0, what="the store's upgrade")
        work.send_meanwhile("between the hosts")
        fleet.stop("b")
        site.open("upgraded")
        fleet.start("b", "new")
    site.healthy(hosts=2)
    work.send_meanwhile("after")
    fleet.start_old_producer()
    work.send_meanwhile("after a restart")

    if release == "0.2.0":
        assert "repair --yes" in site.ok("doctor")
        for host in HOSTS:
            fleet.stop(host)
        site.ok("repair", "--yes")
        for host in HOSTS:
            fleet.start(host, "new")
        site.healthy(hosts=2)

    work.check()
    fleet.assert_each_ran_once()
    assert fleet.letters() == set()
    site.healthy(hosts=2)
    assert "repair" not in site.ok("doctor")
