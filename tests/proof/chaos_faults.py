"""What the chaos run can do to its own processes, links, broker and store."""

import contextlib
import json
import shutil
import signal
import struct
import threading
import time

from actors.messages.topology import Topology
from tests.lab import broker as queues
from tests.lab.probe import now
from tests.lab.relay import Relay
from tests.lab.site import ROOT, send_all
from tests.proof import chaos_shares
from tests.proof.chaos_app import LOOPS, TASKS, narrow, quick1, quick8
from tests.proof.chaos_stored_app import FROM_THE_STORE

TOPOLOGY = Topology("chaos")
APP = str(ROOT / "tests" / "proof" / "chaos_stored_app.py")
AT_ITS_CEILING = "c"  # the host that has room for fewer actors than its jobs want
_POOLS = [*LOOPS, *(job.name for job in TASKS), "users", "task", "welcome", "quick1", "quick8"]  # the busy ones twice
_POOLS += ["some_users", *(job.name for job in FROM_THE_STORE)]
_LONGEST_BACKOFF = 30
_LONG_QUEUE = 500


class Machine:
    """One host: a supervisor, its state folder, its clock and its links to the broker."""

    def __init__(self, site, name, nodes, skew):
        self.site, self.name, self.busy = site, name, threading.Lock()
        self.relays = [Relay(node.port) for node in nodes]
        self._urls = ",".join(
            f"{relay.url(node.url)}?heartbeat=2" for relay, node in zip(self.relays, nodes, strict=True)
        )
        self._clock, self._skew = site.folder / f"clock-{name}", skew
        self._clock.touch()
        self.set_clock(0)
        self.state = site.folder / f"state-{name}"
        self.env = {}  # more settings, for this host alone

    def start(self):
        options = ("--log-level", "warning", "--grace", "2s")
        # On one host, tasks take turns at its actors, and actors at its connections to the store.
        most, connections = ("13", "10") if self.name == AT_ITS_CEILING else ("100", "60")
        self.host = self.site.start(
            *options,
            host=self.name,
            file=APP,
            AMQP_URL=self._urls,
            CHAOS_CLOCK=str(self._clock),
            MAX_ACTORS=most,
            STORE_CONNECTIONS=connections,
            **self.env,
        )
        chaos_shares.for_a_supervisor(self.host.pid)

    def set_clock(self, offset):
        with self._clock.open("r+b") as file:
            file.write(struct.pack("d", self._skew + offset))


class Faults:
    """A fault is a method that does its harm and undoes it.

    It returns False if it found nothing to harm, and may return more fields for its entry: the `job` and the `pids`
    that it hit, a more exact time `t`, and for a kill the time by which it had `hit`.
    """

    OF_A_HOST = {  # noqa: RUF012
        "kill_actor": 12, "freeze_actor": 5, "kill_supervisor": 3, "freeze_supervisor": 3, "freeze_host": 3,
        "restart": 2,
        "kill_template": 2, "freeze_template": 2, "reload": 5, "reset_links": 6, "cut_links": 3, "silence_links": 2,
        "silence_one_way": 3, "erase_state": 1, "erase_host": 1, "fill_state": 2, "step_clock": 2,
    }  # fmt: skip
    OF_THE_BROKER = {"kill_broker": 3, "alarm": 1, "partition": 6, "wipe_broker": 1, "purge_loop": 4, "delete_loop": 4}  # noqa: RUF012
    OTHERS = {"replay": 5, "purge_timers": 1, "delete_timers": 1}  # noqa: RUF012
    OF_A_JOB = {"backlog1": 2, "backlog8": 2, "full_queue": 3, "crash_loop": 2, "flood": 2, "send_heavy": 1}  # noqa: RUF012
    LOSE_RECORDS = ("wipe_broker", "purge_loop", "delete_loop")
    LOSE_TASKS = ("wipe_broker", "purge_timers", "delete_timers")
    KEEP_COPIES = (
        "kill_actor",
        "freeze_actor",
        "kill_template",
        "freeze_template",
        "reload",
        "fill_state",
        "step_clock",
    )
    KILL_UNSEEN = (
        "kill_supervisor", "erase_state", "erase_host", "freeze_supervisor", "freeze_host", "store_outage",
        "kill_store",
    )  # fmt: skip

    def __init__(self, site, machines, nodes, cluster):
        self._site, self._machines = site, machines
        self._nodes, self._cluster = nodes, cluster

    def _suspend(self, processes, seconds):
        began = now()
        send_all(processes, signal.SIGSTOP)
        time.sleep(seconds)
        send_all(processes, signal.SIGCONT)
        return {"t": began, "pids": [process.pid for process in processes]}

    def _kill(self, processes):
        began = now()
        send_all(processes, signal.SIGKILL)
        return {"t": began, "hit": now(), "pids": [process.pid for process in processes]}

    def kill_actor(self, machine, chance, seconds):
        job = chance.choice(_POOLS)
        actors = machine.host.actors(job)
        return bool(actors) and self._kill(actors) | {"job": job}

    def freeze_actor(self, machine, chance, seconds):
        job = chance.choice(_POOLS)
        actors = machine.host.actors(job)
        return bool(actors) and self._suspend(actors, seconds) | {"job": job}

    def kill_template(self, machine, chance, seconds):
        templates = machine.host.titled("(template)")
        return bool(templates) and self._kill(templates)

    def freeze_template(self, machine, chance, seconds):
        templates = machine.host.titled("(template)")
        return bool(templates) and self._suspend(templates, seconds)

    def freeze_supervisor(self, machine, chance, seconds):
        self._suspend([machine.host.process], seconds)

    def freeze_host(self, machine, chance, seconds):
        thaw = machine.host.freeze()
        time.sleep(seconds)
        thaw()

    def kill_supervisor(self, machine, chance, seconds):
        machine.host.kill()
        hit = now()
        time.sleep(seconds / 3)
        machine.start()
        return {"hit": hit}

    def restart(self, machine, chance, seconds):
        if not machine.host.titled("(template)"):
            return False  # Python itself may still be starting, and would die of the signal
        machine.host.stop()
        return machine.start()

    def erase_state(self, machine, chance, seconds):
        shutil.rmtree(machine.state, ignore_errors=True)

    def erase_host(self, machine, chance, seconds):
        machine.host.kill()
        hit = now()
        shutil.rmtree(machine.state, ignore_errors=True)
        machine.start()
        return {"hit": hit}

    def fill_state(self, machine, chance, seconds):
        """Each write of the state file goes to /dev/full, and so fails as on a full disk."""
        if not machine.host.actors("task"):
            return False
        draft, end = machine.state / "apps" / f"chaos.{machine.host.pid}.new", time.monotonic() + seconds
        while time.monotonic() < end:
            with contextlib.suppress(OSError):
                draft.symlink_to("/dev/full")
            time.sleep(0.1)
        return None

    def reload(self, machine, chance, seconds):
        return bool(machine.host.titled("(template)")) and machine.host.signal(signal.SIGHUP)

    def step_clock(self, machine, chance, seconds):
        machine.set_clock(chance.choice((-3600, -20, -3, 3, 8)))
        time.sleep(seconds)
        machine.set_clock(0)

    def _links(self, machine, seconds, harm):
        for relay in machine.relays:
            harm(relay)
        time.sleep(seconds)
        for relay in machine.relays:
            relay.heal()

    def reset_links(self, machine, chance, seconds):
        self._links(machine, 0, Relay.drop)

    def cut_links(self, machine, chance, seconds):
        self._links(machine, seconds, Relay.cut)

    def silence_links(self, machine, chance, seconds):
        self._links(machine, seconds, Relay.silence)

    def silence_one_way(self, machine, chance, seconds):
        direction = chance.choice(("up", "down"))
        self._links(machine, seconds, lambda relay: relay.silence(direction))

    def kill_broker(self, _, chance, seconds):
        (node := chance.choice(self._nodes)).kill()
        hit = now()
        node.start()
        return {"hit": hit, "ended": now(), "only_node": not self._cluster} | self._repair("--restarted")

    def _repair(self, *options):
        """As an operator must, after a broker was killed while it made a queue."""
        done = self._site.run("repair", "--yes", "--json", *options, file=APP)
        return {"mended": json.loads(done.stdout)["mended"] if done.stdout else None}

    def wipe_broker(self, _, chance, seconds):
        if self._cluster:
            return False
        self._nodes[0].wipe()
        self._nodes[0].start()
        return {"only_node": True}

    def alarm(self, _, chance, seconds):
        (node := chance.choice(self._nodes)).alarm(True)
        time.sleep(seconds / 3)
        node.alarm(False)

    def partition(self, _, chance, seconds):
        if not self._cluster:
            return False
        self._cluster.partition(chance.randrange(3))
        time.sleep(seconds)
        self._cluster.heal()
        return {"ended": now()} | self._repair()

    def is_cut_off(self, node):
        return bool(self._cluster) and node is self._cluster.apart

    def _on_a_node(self, chance, harm, **fields):
        try:
            harm(chance.choice(self._nodes))
        except Exception:  # the node is down or blocked by another fault, and pika's errors share no base
            return False
        return fields

    def purge_loop(self, _, chance, seconds):
        job = chance.choice(list(LOOPS))
        return self._on_a_node(chance, lambda node: queues.purge(node, [TOPOLOGY.loop(job).key]), job=job)

    def delete_loop(self, _, chance, seconds):
        job = chance.choice(list(LOOPS))
        return self._on_a_node(chance, lambda node: queues.delete(node, TOPOLOGY.loop(job).key), job=job)

    def purge_timers(self, _, chance, seconds):
        return self._on_a_node(chance, lambda node: queues.purge(node, TOPOLOGY.timer_queues()[:4]))

    def delete_timers(self, _, chance, seconds):
        return self._on_a_node(chance, lambda node: queues.delete(node, chance.choice(TOPOLOGY.timer_queues()[:4])))

    def replay(self, _, chance, seconds):
        """Sends loops' timers, and the copies of a loop's record that pass by, once more after a while."""
        job = chance.choice(list(LOOPS))

        def harm(node):
            queues.duplicate(node, TOPOLOGY.timer_queues()[1:4], times=2)
            key, overheard = TOPOLOGY.loop(job).key, []
            with node.channel() as channel:
                tap = channel.queue_declare("", exclusive=True).method.queue
                channel.queue_bind(tap, "chaos.jobs", key)
                channel.basic_consume(
                    tap, lambda _, __, properties, body: overheard.append((body, properties)), auto_ack=True
                )
                time.sleep(seconds)
                for body, properties in overheard[:20]:
                    channel.basic_publish("", key, body, properties)

        return self._on_a_node(chance, harm, job=job)

    def _send(self, job, call, seconds):
        self._site.python(call, module="tests.proof.chaos_producer")
        time.sleep(seconds)
        return {"job": job}

    def _backlog(self, job, chance):
        """Not on top of another: the run's times hold only while the hosts can keep up."""
        for node in self._nodes:  # all of them, since one that is down or cut off does not know
            with contextlib.suppress(Exception):  # pika's errors share no base
                if queues.depth(node, job.route.key) > _LONG_QUEUE:
                    return False
        return self._send(job.name, f"send_backlog({job.name!r}, {chance.random()})", 8)

    def backlog1(self, _, chance, seconds):
        return self._backlog(quick1, chance)

    def backlog8(self, _, chance, seconds):
        return self._backlog(quick8, chance)

    def flood(self, _, chance, seconds):
        return self._send("noisy", "send_many('noisy', [{'lines': 10_000}] * 3)", seconds)

    def send_heavy(self, _, chance, seconds):
        """Its run holds the GIL until the broker has dropped the silent connection, and another host asks about it."""
        return self._send("heavy", "send_many('heavy', [{'seconds': 14}])", 14)

    def full_queue(self, _, chance, seconds):
        # The policy is set each time, since a wiped broker has lost it.
        if self._on_a_node(chance, lambda node: queues.limit(node, narrow.route.key, 3)) is False:
            return False
        self._site.open("slow")
        time.sleep(2 + seconds)
        self._site.close("slow")
        return {"job": "narrow"}

    def crash_loop(self, _, chance, seconds):
        """One job's actors die as they start, on every host."""
        self._site.open("crash")
        kill = self._kill([actor for machine in self._machines for actor in machine.host.actors("fragile")])
        time.sleep(2 + seconds)
        self._site.close("crash")
        return {"job": "fragile", "hit": kill["hit"], "pids": kill["pids"], "until": now() + _LONGEST_BACKOFF}
