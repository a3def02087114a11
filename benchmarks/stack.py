"""One framework in one configuration, as processes in a folder of its own."""

import contextlib
import json
import os
import shlex
import signal
import struct
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from actors.messages.topology import Topology
from tests.lab import broker as queues
from tests.lab.site import ROOT
from tests.lab.waiting import until

_WORKERS = {
    "perennial": "-m supervisor with_perennial",
    "adopted": "-m supervisor with_adopted",
    "pika": "-m with_pika --work",
    "celery": "-m celery -A with_celery worker -c {workers} -n {name}",
    "dramatiq": "-m dramatiq with_dramatiq:broker -p {workers}",
    "taskiq": "-m taskiq worker with_taskiq:broker -w {workers}",
}
_SCHEDULERS = {
    "celery": "-m celery -A with_celery beat -s {name}",
    "dramatiq": "-c 'from periodiq import entrypoint; entrypoint()' with_dramatiq:broker",
    "taskiq": "-m taskiq scheduler with_taskiq:scheduler",
}


@dataclass(frozen=True)
class Case:
    name: str  # its first word is the framework
    options: dict = field(default_factory=dict)
    flags: str = ""
    env: dict = field(default_factory=dict)

    @property
    def framework(self):
        return self.name.split()[0].rstrip(",").lower()

    @property
    def is_peer(self):
        return self.framework in _SCHEDULERS


class Stack:
    def __init__(self, broker, case, **options):
        self.broker, self.case, self._name = broker, case, f"bench{uuid.uuid4().hex[:8]}"
        is_ours = case.framework in ("perennial", "adopted")
        self.queue = Topology(self._name).task("job").key if is_ours else self._name
        self._temporary = tempfile.TemporaryDirectory(prefix="benchmark-")
        self.folder, self._roots = Path(self._temporary.name), []
        (self.folder / "done").write_bytes(bytes(8))
        self._options = {"url": broker.url, "queue": self._name, "workers": 1} | case.options | options
        self._env = {name: value for name, value in os.environ.items() if name not in ("AMQP_URL", "STORE_URL")} | {
            "BENCHMARK": json.dumps(self._options),
            "PYTHONPATH": f"{ROOT / 'benchmarks' / 'apps'}",
            "STATE_DIRECTORY": str(self.folder / "state"),
            **case.env,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for root in self._roots:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(root.pid, signal.SIGKILL)
            root.wait()
        topology = Topology(self._name)
        ours = (*topology.timer_queues(), topology.dead.key, topology.unrouted.key, topology.loop("tick").key)
        more = (topology.task(f"job{number}").key for number in range(1, self._options.get("tasks", 1)))
        for state in self.folder.glob("state/apps/*.json"):  # an adopted app also has Celery's built-in tasks
            ours += tuple(json.loads(state.read_text()).get("queues", ()))
        queues.delete(self.broker, self.queue, *more, f"{self._name}.DQ", f"{self._name}.XQ", *ours)
        self._temporary.cleanup()

    def _spawn(self, template, flags=""):
        words = shlex.split(f"{template.format(name=uuid.uuid4().hex, workers=self._options['workers'])} {flags}")
        self._launch([sys.executable, *words])

    def _launch(self, command):
        with (self.folder / "log").open("ab") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            self._roots.append(subprocess.Popen(command, cwd=self.folder, env=self._env, **options))

    def revive(self):
        """Starts again what has exited, as systemd would."""
        for root in [root for root in self._roots if root.poll() is not None]:
            self._roots.remove(root)
            self._launch(root.args)

    def start_worker(self):
        self._spawn(_WORKERS[self.case.framework], self.case.flags)

    def start_scheduler(self):
        if self.case.is_peer:
            self._spawn(_SCHEDULERS[self.case.framework])

    def send(self, *words):
        command = [sys.executable, "-W", "ignore", "-m", f"with_{self.case.framework}", *map(str, words)]
        return subprocess.check_output(command, cwd=self.folder, env=self._env, timeout=300)

    def fill(self, count):
        """Copies one message of the framework's own making, since some take minutes to send so many."""
        self.send(0, 0)
        with self.broker.channel() as channel:
            _, properties, body = until(lambda: (got := channel.basic_get(self.queue, auto_ack=True))[0] and got)
            headers = {name: value for name, value in (properties.headers or {}).items() if name != "x-delivery-count"}
            id = (
                headers.get("id")
                or headers.get("task_id")
                or properties.message_id
                or json.loads(body).get("message_id")
            )
            for number in range(count):
                fresh = f"{number:08x}{id[8:]}" if id else ""
                properties.headers = {name: fresh if value == id else value for name, value in headers.items()} or None
                properties.message_id = properties.message_id and fresh
                channel.basic_publish(
                    "", self.queue, body.replace(id.encode(), fresh.encode()) if id else body, properties
                )
            until(
                lambda: channel.queue_declare(self.queue, passive=True, timeout=300).method.message_count >= count, 300
            )

    @property
    def done(self):
        return struct.unpack("q", (self.folder / "done").read_bytes())[0]

    def notes(self, name):
        path = self.folder / name
        return [list(map(float, line.split())) for line in path.read_text().splitlines()] if path.exists() else []

    def wait(self, condition, timeout=90):
        return until(condition, timeout, lambda: f"{self.case.name}:\n{(self.folder / 'log').read_text()[-2000:]}")

    def processes(self):
        return family(root.pid for root in self._roots)

    def connections(self):
        sockets = (each for process in self.processes() for each in process.net_connections())
        return len({each.laddr for each in sockets if each.raddr and each.raddr.port == self.broker.port})

    def idle_cpu(self, seconds):
        """In percent of a core."""
        before = cpu_seconds(self.processes())
        time.sleep(seconds)
        return (cpu_seconds(self.processes()) - before) / seconds * 100

    def settle(self):
        """Until its processes have finished starting."""
        while True:
            before = cpu_seconds(self.processes())
            time.sleep(1)
            if cpu_seconds(self.processes()) - before < 0.05:
                return


def family(pids):
    return [process for root in map(psutil.Process, pids) for process in (root, *root.children(recursive=True))]


def cpu_seconds(processes):
    """From the scheduler's own count, which is finer than the ticks in /proc/PID/stat."""
    files = (file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def pss_mib(processes):
    return sum(process.memory_full_info().pss for process in processes) / 2**20
