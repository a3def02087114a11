"""Runs three real supervisors under random, overlapping faults, then checks the history. See --help."""

import argparse
import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.lab import broker as queues
from tests.lab.broker import Broker
from tests.lab.cluster import Cluster
from tests.lab.postgres import Postgres
from tests.lab.probe import now
from tests.lab.relay import Relay
from tests.lab.site import ROOT, Site
from tests.lab.waiting import until
from tests.proof import chaos_outcomes, chaos_report, chaos_shares, history, plant
from tests.proof.chaos_app import LOOP_LEASE, LOOPS, TASKS, patient, quick1, quick8, task, users_database, wide
from tests.proof.chaos_faults import AT_ITS_CEILING, Machine
from tests.proof.chaos_producer import LOADS
from tests.proof.chaos_stored_app import audit, fleeting, ledger, relayed
from tests.proof.chaos_stored_faults import LONG, AllFaults

_RECOVERY = 8  # for a link to be found dead and made again, and for a host's copies to catch up
_LOSSY_PART = 0.3  # of the run may lose the broker's tasks on purpose; in the rest, none may go missing
# In seconds. After the opening come rounds. Each begins with a long outage and ends with a spell of few faults.
_OPENING, _ROUND, _SPELL = 30, 150, 30
_LOOP_PATIENCE = 20  # for a lease, a takeover and the longest period
_SAMPLED = (task, quick1, quick8, wide)
_QUEUED = (*TASKS, relayed, fleeting, audit, ledger)
_OUTSTANDING = {"lost task", "missed row", "lost loop", "lost letter", "lost signal", "bad row not named"}
_STORE_ROUND_TRIPS = {"a": 0.005, "b": 0.005, "c": 0}  # seconds, by host
# As docs/how-to/deploy.md advises. Otherwise a timer that comes due as its node starts waits for three minutes.
_BROKER_SETTINGS = "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}]."
ISOLATIONS = ("repeatable read", "serializable", "read committed")


class Aim(NamedTuple):
    """Narrows a run to the faults and loads that bring out one kind of violation."""

    violation: str
    faults: list = ()
    loads: list = ()


class Chaos:
    def __init__(self, site, machines, brokers, faults, seed, *, wipes):
        self._brokers, self._wipes = brokers, wipes
        self.site, self.machines, self._faults, self._chance = site, machines, faults, random.Random(seed)
        self.done, self._locks = Counter(), {}
        self._copy_doubtful_until = dict.fromkeys(machines, 0.0)
        self._records_lost_until = self._broker_away_until = 0.0
        self._long_outages = itertools.islice(itertools.cycle(AllFaults.OUTLAST_A_LEASE), seed % 3, None)

    def mark(self, what, **fields):
        with self.site.marks.path.open("a") as file:
            file.write(json.dumps({"what": what, "t": now(), **fields}) + "\n")

    def torment(self, seconds, pace, least_faults):
        start, shown, crowds = now(), now(), chaos_shares.Crowds()
        opening = min(_OPENING, 0.4 * seconds)
        lossy_until = seconds if self._wipes else opening + (seconds - opening) * _LOSSY_PART
        with ThreadPoolExecutor(32) as pool:
            # Even the shortest run has each kind of a job's trouble.
            pending = [self._begin(pool, kind, None) for kind in AllFaults.OF_A_JOB if pace and self._may(kind, None)]
            long_outage_at = opening if pace else seconds
            while (elapsed := now() - start) < seconds or (pace and self.done.total() < least_faults):
                if long_outage_at <= elapsed <= seconds - LONG:
                    pending.append(self._begin_a_long_outage(pool))
                    long_outage_at += _ROUND
                time.sleep(self._chance.expovariate(1 / pace) if pace else 1)
                weights, machines = self._choices(elapsed - opening)
                for kind in self._chance.choices(list(weights), list(weights.values()), k=2):  # one, and a second best
                    machine = self._chance.choice(machines) if kind in AllFaults.OF_A_HOST else None
                    too_late = kind in AllFaults.LOSE_TASKS and elapsed > lossy_until
                    if pace and not too_late and crowds.has_room(kind) and self._may(kind, machine):
                        crowds.add(kind)
                        pending.append(self._begin(pool, kind, machine))
                        break
                if now() > shown + 10:
                    shown = now()
                    print(
                        f"{elapsed:.0f} of {seconds:.0f} s, {self.done.total():,} faults", file=sys.stderr, flush=True
                    )
            for each in pending:
                each.result()

    def torment_with(self, kinds, seconds):
        """Only these kinds of fault, in turn."""
        end, pending = now() + seconds, []
        with ThreadPoolExecutor(32) as pool:
            for kind in itertools.cycle(kinds or [None]):
                machine = self._chance.choice(self.machines) if kind in AllFaults.OF_A_HOST else None
                if kind and self._may(kind, machine):
                    pending.append(self._begin(pool, kind, machine, seconds=4))
                time.sleep(1.5)
                if now() > end:
                    break
        for each in pending:
            each.result()

    def _begin_a_long_outage(self, pool):
        """It lasts longer than a lease, and hits a run that is under way. Other faults wait until it has begun."""
        kind = next(self._long_outages)
        runner = self._faults.start_a_long_run() or self._chance.choice(self.machines)
        machine = runner if kind in AllFaults.OF_A_HOST else None
        until(lambda: self._may(kind, machine), 180, f"the other faults to make room for {kind}")
        return self._begin(pool, kind, machine, seconds=LONG)

    def _choices(self, since_opening):
        """The kinds of fault to draw from, and the hosts.

        Amid all kinds at once, any stall has an excuse. So in the opening, and in a spell now and then, the only
        trouble is that of single jobs, or of one host.
        """
        if since_opening < 0:
            return AllFaults.OF_A_JOB, []
        spell, into = divmod(int(since_opening) + _SPELL, _ROUND)
        if spell and into < _SPELL and spell % 2 == 0:
            return AllFaults.OF_A_JOB | {"store_read_only": 1}, []
        if spell and into < _SPELL:
            return AllFaults.OF_A_HOST, [self.machines[spell // 2 % len(self.machines)]]
        wipes = {"wipe_broker": 30} if self._wipes else {}
        return (
            AllFaults.OF_A_HOST | AllFaults.OF_THE_BROKER | AllFaults.OF_A_JOB | AllFaults.OTHERS | wipes,
            self.machines,
        )

    def _begin(self, pool, kind, machine, seconds=None):
        seconds = seconds or self._chance.choice((0.3, 1, 1, 2, 4, 7, 12))
        return pool.submit(self._inflict, kind, machine, random.Random(self._chance.random()), seconds)

    def _lock(self, kind, machine):
        brief = kind in ("kill_actor", "freeze_actor", "reload", "kill_template", "freeze_template")
        shared = "broker" if kind in AllFaults.OF_THE_BROKER else "store" if kind in AllFaults.OF_THE_STORE else kind
        subject = (kind, machine) if brief else machine or shared
        return self._locks.setdefault(subject, threading.Lock())

    def _may(self, kind, machine):
        """The promises stop where the broker's records and every reachable copy are lost together, so this does too.

        A run with `wipes` does not stop there, and so does not judge the loops.
        """
        if self._wipes:
            return self._lock(kind, machine).acquire(blocking=False)
        doubtful = {each for each, until in self._copy_doubtful_until.items() if until > now()}
        spoils = machine and kind not in AllFaults.KEEP_COPIES
        if kind in AllFaults.LOSE_RECORDS and (len(doubtful) > 1 or self._broker_away_until > now()):
            return False
        if spoils and self._records_lost_until > now() and doubtful - {machine}:
            return False
        if not self._lock(kind, machine).acquire(blocking=False):
            return False
        self._note(kind, machine, float("inf"))
        return True

    def _note(self, kind, machine, until):
        if machine and kind not in AllFaults.KEEP_COPIES:
            self._copy_doubtful_until[machine] = until
        elif kind in AllFaults.LOSE_RECORDS:
            self._records_lost_until = until
        elif kind in AllFaults.OF_THE_BROKER:
            self._broker_away_until = until

    def _inflict(self, kind, machine, chance, seconds):
        began = now()
        try:
            if (more := getattr(self._faults, kind)(machine, chance, seconds)) is not False:
                self.done[kind] += 1
                entry = {"kind": kind, "target": machine and machine.name}
                entry |= {"t": began, "ended": now(), "until": now() + _RECOVERY}
                entry |= more if isinstance(more, dict) else {}
                self.mark("fault", **entry, kills=entry["kind"] in AllFaults.KILL_UNSEEN)
            if kind in AllFaults.LOSE_TASKS:
                self.mark("loss")
        finally:
            self._note(kind, machine, now() + _RECOVERY / 2)
            self._lock(kind, machine).release()

    def sample_usage(self, stop):
        while not stop.wait(10):
            with contextlib.suppress(psutil.Error):
                processes = [p for each in self.machines for p in (psutil.Process(each.host.pid), *each.host.family())]
                memory = sum(process.memory_full_info().pss for process in processes)
                threads, descriptors = sum(p.num_threads() for p in processes), sum(p.num_fds() for p in processes)
                self.mark("usage", processes=len(processes), memory=memory, threads=threads, descriptors=descriptors)

    def sample_backlogs(self, stop):
        """A node that is cut off is not asked, since it goes on giving the count that it had then."""
        for node in itertools.cycle(self._brokers):
            if stop.wait(1):
                return
            if self._faults.is_cut_off(node):
                continue
            # The node may be down or the queue missing, and pika's errors share no base.
            with contextlib.suppress(Exception), node.channel() as channel:
                for job in _SAMPLED:
                    began, depth = now(), channel.queue_declare(job.route.key, passive=True).method.message_count
                    self.mark("backlog", job=job.name, depth=depth, began=began)

    def settle(self, patience):
        """Waits until nothing is outstanding, since only time tells a late task from a lost one.

        Gives the history.
        """
        calm_since, node = now(), self._brokers[0]
        while True:
            time.sleep(2)
            is_late = now() > calm_since + patience
            is_drained = not any(queues.depth(node, job.route.key) for job in _QUEUED)
            if not (is_drained or is_late):
                print("waiting for the queues to drain", file=sys.stderr, flush=True)
                continue
            # In this order, the history has the runs of each ending, and the tables have the effect of each run.
            endings = chaos_outcomes.read_endings(self.site)
            calm = {"what": "calm", "t": now(), "since": calm_since}
            entries = self.site.marks()
            found = [*endings, calm, *chaos_outcomes.read_tables(self.site.env["STORE_URL"])]
            outstanding = [each for each in history.check(entries + found).violations if each.kind in _OUTSTANDING]
            if is_late or not outstanding:
                break
            print(
                f"waiting for {len(outstanding):,} more, such as {outstanding[0].detail}", file=sys.stderr, flush=True
            )
        if not is_drained:
            print(node.ctl("list_queues", "name", "messages_ready", "messages_unacknowledged"), file=sys.stderr)
            print(node.ctl("list_consumers"), file=sys.stderr)
        for entry in found:
            self.mark(**entry)
        return entries + found


def run(
    folder, *, seconds, seed, pace=1.0, cluster=False, wipes=False, isolation=ISOLATIONS[0], aim=None, least_faults=0
):
    """With a pace of 0 there are no faults and no mischief: that is the soak."""
    with contextlib.ExitStack() as stack:
        nodes = stack.enter_context(Cluster(folder / "cluster", advanced=_BROKER_SETTINGS)) if cluster else None
        brokers = nodes.nodes if nodes else [stack.enter_context(Broker(folder / "broker", advanced=_BROKER_SETTINGS))]
        postgres = Postgres(folder / "postgres", default_transaction_isolation=isolation, max_connections=200)
        stack.enter_context(postgres)
        stack.enter_context(chaos_shares.for_the_servers(postgres, brokers))
        site = stack.enter_context(Site(folder, ",".join(broker.url for broker in brokers)))
        shutil.copy(Path(__file__).with_name("chaos_sitecustomize.py"), folder / "sitecustomize.py")
        site.env |= {"STORE_URL": postgres.database(), "PYTHONPATH": f"{ROOT}{os.pathsep}{folder}"}
        site.starts_sessions = True
        site.env["CHAOS_WELL_BEHAVED"] = "" if pace else "1"
        site.open("new-release-b")
        with users_database(site.marks.path) as db:
            db.executescript("pragma journal_mode = wal; create table users (id integer primary key, created real)")
        machines = [Machine(site, name, brokers, skew) for name, skew in zip("abc", (-0.2, 0, 0.3), strict=True)]
        to_store = {name: stack.enter_context(Relay(postgres.port, each)) for name, each in _STORE_ROUND_TRIPS.items()}
        faults = AllFaults(site, machines, brokers, nodes, postgres, to_store)
        chaos, stop = Chaos(site, machines, brokers, faults, seed, wipes=wipes), threading.Event()
        stack.callback(stop.set)
        for machine in machines:
            for relay in machine.relays:
                stack.enter_context(relay)
            machine.env["STORE_URL"] = to_store[machine.name].url(site.env["STORE_URL"])
            machine.start()
        for name, schedule in LOOPS.items():
            if not wipes:
                options = {"patience": _LOOP_PATIENCE, "attempts": patient.attempts, "lease": LOOP_LEASE}
                chaos.mark("loop", job=name, **options, **schedule)
            until(lambda name=name: site.marks("start", job=name), 90)
        chaos.mark("ceiling", host=AT_ITS_CEILING)
        for job in TASKS:
            chaos.mark("task", job=job.name, attempts=job.retry.attempts, keyed=bool(job.once_per))
        site.python("set_up()", module="tests.proof.chaos_stored")
        chaos_outcomes.declare(chaos.mark)
        producers = []
        for load in aim.loads if aim else LOADS:
            command = [sys.executable, "-m", "tests.proof.chaos_producer", load, str(seed)]
            producers.append(producer := subprocess.Popen(command, cwd=folder, env=site.env, start_new_session=True))
            stack.callback(producer.wait)
            stack.callback(producer.kill)
        for sample in chaos.sample_usage, chaos.sample_backlogs:
            threading.Thread(target=sample, args=(stop,), daemon=True).start()
        if aim:
            chaos.torment_with(aim.faults, seconds)
        else:
            until(lambda: site.marks("row"))
            chaos.torment(seconds, pace, least_faults)
        stop.set()
        site.open("enough")
        assert not any(producer.wait(60) for producer in producers)
        entries = chaos.settle(15 if aim else 420)  # a broker that lost a node may hold timers back for 360 s
        findings = history.check(entries)
        for host in site.hosts:
            if host.process.poll() not in (None, 0, -signal.SIGKILL) or "status 70" in host.log:
                findings.add("crash in the product", f"see the log of {host.name}, pid {host.pid}")
        return findings, entries, brokers[0].version


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--faults", type=int, default=0, help="go on after that time until there have been this many")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pace", type=float, default=0.7, help="mean seconds between attempts at a fault")
    parser.add_argument(
        "--soak", action="store_true", help="load with no faults, to watch memory, threads and descriptors"
    )
    parser.add_argument("--cluster", action="store_true", help="three nodes, with partitions")
    parser.add_argument("--wipes", action="store_true", help="wipe one node at any time; loops are not judged")
    parser.add_argument("--isolation", choices=ISOLATIONS, default=ISOLATIONS[0], help="the database's default")
    parser.add_argument("--plant", action="store_true", help="then plant faults in the history, to test the checker")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the supervisors are ended too
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"working in {folder}", file=sys.stderr)
    pace = 0 if arguments.soak else arguments.pace
    with chaos_shares.for_the_relays():
        findings, entries, version = run(
            folder,
            seconds=arguments.minutes * 60,
            seed=arguments.seed,
            pace=pace,
            cluster=arguments.cluster,
            wipes=arguments.wipes,
            isolation=arguments.isolation,
            least_faults=arguments.faults,
        )
    print(f"RabbitMQ {'.'.join(map(str, version))}, {1 + 2 * arguments.cluster} node(s), seed {arguments.seed}")
    chaos_report.print_table(findings, entries)
    (folder / "chaos.svg").write_text(chaos_report.picture(findings, entries))
    print(f"history: {folder}/marks.jsonl\npicture: {folder}/chaos.svg")
    scores = plant.scores(entries) if arguments.plant else []
    if scores:
        plant.print_table(scores)
    return bool(findings.violations) or not all(score.is_enough for score in scores)


if __name__ == "__main__":
    sys.exit(main())
