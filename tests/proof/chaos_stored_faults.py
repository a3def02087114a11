"""What the chaos run can do to its store, and to the hosts' ways to it."""

import signal
import time

import psutil

from tests.lab.probe import now
from tests.lab.relay import Relay
from tests.lab.site import is_alive, send_all
from tests.lab.waiting import until
from tests.proof.chaos_faults import Faults

LONG = 70  # seconds, which is longer than a lease
_JOINS = 1000  # in one burst


class AllFaults(Faults):
    """A fault may return another `kind` for its entry, if the checker is to take it for one of that kind."""

    OF_A_HOST = Faults.OF_A_HOST | {"lose_store": 3}
    OF_THE_STORE = {"store_outage": 1, "store_read_only": 1, "kill_store": 2}  # noqa: RUF012
    OF_A_JOB = Faults.OF_A_JOB | {"join_burst": 1}
    OTHERS = Faults.OTHERS | OF_THE_STORE
    KEEP_COPIES = (*Faults.KEEP_COPIES, "lose_store")
    OUTLAST_A_LEASE = ("lose_store", "store_outage", "freeze_host")

    def __init__(self, site, machines, nodes, cluster, postgres, store_relays):
        super().__init__(site, machines, nodes, cluster)
        self._postgres = postgres
        self._store_relays = store_relays  # by the host's name

    def reload(self, machine, chance, seconds):
        """Deploys the app's other release."""
        gate = f"new-release-{machine.name}"
        if (self._site.folder / f"gate-{gate}").exists():
            self._site.close(gate)
        else:
            self._site.open(gate)
        return super().reload(machine, chance, seconds)

    def lose_store(self, machine, chance, seconds):
        relay = self._store_relays[machine.name]
        chance.choice((Relay.cut, Relay.silence))(relay)
        time.sleep(seconds)
        relay.heal()
        return {"kind": "store_outage"}

    def store_outage(self, _, chance, seconds):
        self._postgres.stop()
        time.sleep(seconds)
        self._postgres.start()

    def kill_store(self, _, chance, seconds):
        server = psutil.Process(int((self._postgres.folder / "data" / "postmaster.pid").read_text().split()[0]))
        server.suspend()  # so that it starts no more children
        send_all(processes := [*server.children(), server], signal.SIGKILL)
        until(lambda: not any(is_alive(process.pid) for process in processes))
        time.sleep(seconds / 3)
        self._postgres.start()

    def store_read_only(self, _, chance, seconds):
        self._postgres.read_only(True)
        time.sleep(seconds)
        self._postgres.read_only(False)

    def join_burst(self, _, chance, seconds):
        self._site.python(f"send_joins({_JOINS})", module="tests.proof.chaos_options")
        time.sleep(15)
        return {"job": "crowd"}

    def start_a_long_run(self):
        """It would outlast a long outage. Gives the host that runs it, or None if none has begun to."""
        began, marks = now(), self._site.marks.from_now()  # reading them all would hold up the relays for seconds
        self._site.python(f"send_marathon({began + LONG + 15})", module="tests.proof.chaos_options")
        while now() < began + 5:
            if starts := marks("start", job="marathon"):
                return next(machine for machine in self._machines if machine.name == starts[-1]["host"])
            time.sleep(0.2)
        return None
