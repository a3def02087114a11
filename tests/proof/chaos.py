"""Runs three real supervisors under random, overlapping faults, then checks the history. See --help."""

import argparse
import contextlib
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

import psutil

from tests.lab.broker import Broker
from tests.lab.cluster import Cluster
from tests.lab.postgres import Postgres
from tests.lab.probe import now
from tests.lab.site import ROOT, Site
from tests.lab.waiting import until
from tests.proof import chaos_report, history
from tests.proof.chaos_app import LOOPS, users_database
from tests.proof.chaos_faults import APP, Faults, Machine

_RECOVERY = 8  # for a link to be found dead and made again, and for a host's copies to catch up
_LOSSY_PART = 0.3  # of the run may lose the broker's tasks on purpose; in the rest, none may go missing


class Chaos:
    def __init__(self, site, machines, faults, seed):
        self.site, self.machines, self._faults, self._chance = site, machines, faults, random.Random(seed)
        self.done, self._locks = Counter(), {}
        self._copy_doubtful_until = dict.fromkeys(machines, 0.0)
        self._records_lost_until = self._broker_away_until = 0.0

    def mark(self, what, **fields):
        with self.site.marks.path.open("a") as file:
            file.write(json.dumps({"what": what, "t": now(), **fields}) + "\n")

    def torment(self, seconds, pace):
        weights, start, shown = Faults.OF_A_HOST | Faults.OF_THE_BROKER | Faults.OTHERS, now(), now()
        with ThreadPoolExecutor(16) as pool:
            pending = []
            while (elapsed := now() - start) < seconds:
                time.sleep(self._chance.expovariate(1 / pace) if pace else 1)
                (kind,) = self._chance.choices(list(weights), list(weights.values()))
                machine = self._chance.choice(self.machines) if kind in Faults.OF_A_HOST else None
                chance = random.Random(self._chance.random())
                if (
                    pace
                    and not (kind in Faults.LOSE_TASKS and elapsed > seconds * _LOSSY_PART)
                    and self._may(kind, machine)
                ):
                    pending.append(pool.submit(self._inflict, kind, machine, chance))
                if now() > shown + 10:
                    shown = now()
                    print(
                        f"{elapsed:.0f} of {seconds:.0f} s, {self.done.total():,} faults", file=sys.stderr, flush=True
                    )
            for each in pending:
                each.result()

    def _lock(self, kind, machine):
        brief = kind in ("kill_actor", "freeze_actor", "reload", "kill_template", "freeze_template")
        subject = (kind, machine) if brief else machine or ("broker" if kind in Faults.OF_THE_BROKER else kind)
        return self._locks.setdefault(subject, threading.Lock())

    def _may(self, kind, machine):
        """The promises stop where the broker's records and every reachable copy are lost together, so this does too."""
        doubtful = {each for each, until in self._copy_doubtful_until.items() if until > now()}
        spoils = machine and kind not in Faults.KEEP_COPIES
        if kind in Faults.LOSE_RECORDS and (len(doubtful) > 1 or self._broker_away_until > now()):
            return False
        if kind in ("kill_broker", "partition") and self._records_lost_until + _RECOVERY > now():
            return False  # RabbitMQ leaves a queue without a leader if it dies while it is making it
        if spoils and self._records_lost_until > now() and doubtful - {machine}:
            return False
        if not self._lock(kind, machine).acquire(blocking=False):
            return False
        self._note(kind, machine, float("inf"))
        return True

    def _note(self, kind, machine, until):
        if machine and kind not in Faults.KEEP_COPIES:
            self._copy_doubtful_until[machine] = until
        elif kind in Faults.LOSE_RECORDS:
            self._records_lost_until = until
        elif kind in Faults.OF_THE_BROKER:
            self._broker_away_until = until

    def _inflict(self, kind, machine, chance):
        began, seconds = now(), chance.choice((0.3, 1, 1, 2, 4, 7, 12))
        try:
            if getattr(self._faults, kind)(machine, chance, seconds) is not False:
                self.done[kind] += 1
                target = machine and machine.name
                self.mark(
                    "fault",
                    t=began,
                    kind=kind,
                    target=target,
                    ended=now(),
                    until=now() + _RECOVERY,
                    kills=kind in Faults.KILL_UNSEEN,
                )
            if kind in Faults.LOSE_TASKS:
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

    def settle(self, patience):
        """Waits until nothing is outstanding, since only time tells a late task from a lost one."""
        deadline, calm_since, buried = now() + patience, now(), set()
        while True:
            time.sleep(3)
            listing = self.site.run("dead", "list", "--json", file=APP).stdout
            for letter in json.loads(listing or "[]"):
                if letter["id"] not in buried and letter["job"] in ("task", "welcome"):
                    buried.add(letter["id"])
                    body = json.loads(self.site.json("dead", "show", letter["id"], file=APP)["body"])
                    self.mark("dead", job=letter["job"], id=letter["message_id"], key=body.get("user"))
            calm = {"what": "calm", "t": now(), "since": calm_since}
            findings = history.check([*self.site.marks(), calm])
            if now() > deadline or not findings.kinds & {"lost task", "missed row", "lost loop"}:
                self.mark(**calm)
                return findings


def run(folder, *, seconds, seed, pace=1.0, cluster=False):
    """With a pace of 0 there are no faults and no mischief: that is the soak."""
    with contextlib.ExitStack() as stack:
        nodes = stack.enter_context(Cluster(folder / "cluster")) if cluster else None
        brokers = nodes.nodes if nodes else [stack.enter_context(Broker(folder / "broker"))]
        postgres = stack.enter_context(Postgres(folder / "postgres"))
        site = stack.enter_context(Site(folder, ",".join(broker.url for broker in brokers)))
        shutil.copy(Path(__file__).with_name("chaos_clock.py"), folder / "sitecustomize.py")
        site.env |= {"STORE_URL": postgres.database(), "PYTHONPATH": f"{ROOT}{os.pathsep}{folder}"}
        site.env["CHAOS_WELL_BEHAVED"] = "" if pace else "1"
        with users_database(site.marks.path) as db:
            db.executescript("pragma journal_mode = wal; create table users (id integer primary key, created real)")
        machines = [Machine(site, name, brokers, skew) for name, skew in zip("abc", (-0.2, 0, 0.3), strict=True)]
        chaos, stop = Chaos(site, machines, Faults(brokers, nodes, postgres), seed), threading.Event()
        for machine in machines:
            for relay in machine.relays:
                stack.enter_context(relay)
            machine.start()
        for name, schedule in LOOPS.items():
            chaos.mark("loop", job=name, **schedule)
            until(lambda name=name: site.marks("start", job=name), 90)
        producer = subprocess.Popen(
            [sys.executable, "-m", "tests.proof.chaos_producer", str(seed)], cwd=folder, env=site.env
        )
        stack.callback(producer.wait)
        stack.callback(producer.kill)
        threading.Thread(target=chaos.sample_usage, args=(stop,), daemon=True).start()
        until(lambda: len(site.marks("row")) > 30)  # by now the queues have been made
        chaos.torment(seconds, pace)
        stop.set()
        site.open("enough")
        assert producer.wait(60) == 0
        findings = chaos.settle(420)  # a broker that lost a node may hold timers back for 360 s
        for host in site.hosts:
            if host.process.poll() not in (None, 0, -signal.SIGKILL) or "status 70" in host.log:
                findings.add("crash in the product", f"see the log of {host.name}, pid {host.pid}")
        return findings, site.marks(), brokers[0].version


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pace", type=float, default=0.7, help="mean seconds between attempts at a fault")
    parser.add_argument(
        "--soak", action="store_true", help="load with no faults, to watch memory, threads and descriptors"
    )
    parser.add_argument("--cluster", action="store_true", help="three nodes, with partitions")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the supervisors are ended too
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"working in {folder}", file=sys.stderr)
    pace = 0 if arguments.soak else arguments.pace
    findings, entries, version = run(
        folder, seconds=arguments.minutes * 60, seed=arguments.seed, pace=pace, cluster=arguments.cluster
    )
    print(f"RabbitMQ {'.'.join(map(str, version))}, {1 + 2 * arguments.cluster} node(s), seed {arguments.seed}")
    chaos_report.print_table(findings, entries)
    (folder / "chaos.svg").write_text(chaos_report.picture(findings, entries))
    print(f"history: {folder}/marks.jsonl\npicture: {folder}/chaos.svg")
    return bool(findings.violations)


if __name__ == "__main__":
    sys.exit(main())
