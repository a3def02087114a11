"""What the chaos run can do to its store."""

import signal
import time

import psutil

from tests.lab.site import is_alive, send_all
from tests.lab.waiting import until
from tests.proof.chaos_faults import Faults


class AllFaults(Faults):
    OF_THE_STORE = {"store_outage": 1, "store_read_only": 1, "kill_store": 2}  # noqa: RUF012
    OTHERS = Faults.OTHERS | OF_THE_STORE

    def __init__(self, site, machines, nodes, cluster, postgres):
        super().__init__(site, machines, nodes, cluster)
        self._postgres = postgres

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
