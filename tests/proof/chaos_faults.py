"""What the chaos run can do to its own processes, links, broker and store."""

import contextlib
import shutil
import signal
import struct
import threading
import time

from actors.rules.topology import Topology
from tests.lab import broker as queues
from tests.lab.relay import Relay
from tests.lab.site import ROOT, send_all
from tests.proof.chaos_app import LOOPS

TOPOLOGY = Topology("chaos")
APP = str(ROOT / "tests" / "proof" / "chaos_app.py")
_CREWS = [*LOOPS, "task", "welcome", "users"]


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

    def start(self):
        options = ("--log-level", "warning", "--grace", "2s")
        self.host = self.site.start(
            *options, host=self.name, file=APP, AMQP_URL=self._urls, CHAOS_CLOCK=str(self._clock)
        )

    def set_clock(self, offset):
        with self._clock.open("r+b") as file:
            file.write(struct.pack("d", self._skew + offset))


class Faults:
    """A fault is a method that does its harm and undoes it. It returns False if it found nothing to harm."""

    OF_A_HOST = {  # noqa: RUF012
        "kill_actor": 12, "freeze_actor": 5, "kill_supervisor": 3, "freeze_supervisor": 3, "freeze_host": 3,
        "restart": 2,
        "kill_template": 2, "freeze_template": 2, "reload": 5, "reset_links": 6, "cut_links": 3, "silence_links": 2,
        "silence_one_way": 3, "erase_state": 2, "fill_state": 2, "step_clock": 2,
    }  # fmt: skip
    OF_THE_BROKER = {"kill_broker": 3, "alarm": 1, "partition": 6, "wipe_broker": 1, "purge_loop": 4, "delete_loop": 4}  # noqa: RUF012
    OTHERS = {"replay": 5, "purge_timers": 1, "store_outage": 1}  # noqa: RUF012
    LOSE_RECORDS = ("wipe_broker", "purge_loop", "delete_loop")
    LOSE_TASKS = ("wipe_broker", "purge_timers")
    KEEP_COPIES = (
        "kill_actor",
        "freeze_actor",
        "kill_template",
        "freeze_template",
        "reload",
        "fill_state",
        "step_clock",
    )
    KILL_UNSEEN = ("kill_supervisor", "erase_state", "freeze_supervisor", "freeze_host", "store_outage")

    def __init__(self, nodes, cluster, postgres):
        self._nodes, self._cluster, self._postgres = nodes, cluster, postgres

    def _actors(self, machine, chance):
        return machine.host.actors(chance.choice(_CREWS))

    def _suspend(self, processes, seconds):
        send_all(processes, signal.SIGSTOP)
        time.sleep(seconds)
        send_all(processes, signal.SIGCONT)
        return bool(processes)

    def kill_actor(self, machine, chance, seconds):
        send_all(actors := self._actors(machine, chance), signal.SIGKILL)
        return bool(actors)

    def freeze_actor(self, machine, chance, seconds):
        return self._suspend(self._actors(machine, chance), seconds)

    def kill_template(self, machine, chance, seconds):
        send_all(templates := machine.host.titled("(template)"), signal.SIGKILL)
        return bool(templates)

    def freeze_template(self, machine, chance, seconds):
        return self._suspend(machine.host.titled("(template)"), seconds)

    def freeze_supervisor(self, machine, chance, seconds):
        return self._suspend([machine.host.process], seconds)

    def freeze_host(self, machine, chance, seconds):
        thaw = machine.host.freeze()
        time.sleep(seconds)
        thaw()

    def kill_supervisor(self, machine, chance, seconds):
        machine.host.kill()
        time.sleep(seconds / 3)
        machine.start()

    def restart(self, machine, chance, seconds):
        if not machine.host.titled("(template)"):
            return False  # it has not set up its signals yet
        machine.host.stop()
        return machine.start()

    def erase_state(self, machine, chance, seconds):
        if stopped := chance.random() < 0.5:
            machine.host.kill()
        shutil.rmtree(machine.state, ignore_errors=True)
        if stopped:
            machine.start()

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
        node.start()

    def wipe_broker(self, _, chance, seconds):
        if self._cluster:
            return False
        self._nodes[0].wipe()
        return self._nodes[0].start()

    def alarm(self, _, chance, seconds):
        (node := chance.choice(self._nodes)).alarm(True)
        time.sleep(seconds / 3)
        node.alarm(False)

    def partition(self, _, chance, seconds):
        if not self._cluster:
            return False
        self._cluster.partition(chance.randrange(3))
        time.sleep(seconds)
        return self._cluster.heal()

    def _on_a_node(self, chance, harm):
        try:
            harm(chance.choice(self._nodes))
        except Exception:  # the node is down or blocked by another fault, and pika's errors share no base
            return False
        return None

    def purge_loop(self, _, chance, seconds):
        return self._on_a_node(chance, lambda node: queues.purge(node, [TOPOLOGY.loop(chance.choice(list(LOOPS))).key]))

    def delete_loop(self, _, chance, seconds):
        return self._on_a_node(chance, lambda node: queues.delete(node, TOPOLOGY.loop(chance.choice(list(LOOPS))).key))

    def purge_timers(self, _, chance, seconds):
        return self._on_a_node(chance, lambda node: queues.purge(node, TOPOLOGY.rungs()[:4]))

    def replay(self, _, chance, seconds):
        """Sends timers, and the copies of a loop's record that pass by, once more after a while."""

        def harm(node):
            queues.duplicate(node, TOPOLOGY.rungs()[1:4], times=2)
            key, overheard = TOPOLOGY.loop(chance.choice(list(LOOPS))).key, []
            with node.channel() as channel:
                tap = channel.queue_declare("", exclusive=True).method.queue
                channel.queue_bind(tap, "chaos.jobs", key)
                channel.basic_consume(
                    tap, lambda _, __, properties, body: overheard.append((body, properties)), auto_ack=True
                )
                time.sleep(seconds)
                for body, properties in overheard[:20]:
                    channel.basic_publish("", key, body, properties)

        return self._on_a_node(chance, harm)

    def store_outage(self, _, chance, seconds):
        self._postgres.stop()
        time.sleep(seconds)
        self._postgres.start()
