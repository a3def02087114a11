"""A user's machine: an app in a folder, supervisors that run it, and its command line."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

from actors import linux
from tests.lab.probe import Marks
from tests.lab.waiting import until

ROOT = Path(__file__).parents[2]
_SETTINGS = (
    "AMQP_URL",
    "STORE_URL",
    "STATE_DIRECTORY",
    "NOTIFY_SOCKET",
    "JOURNAL_STREAM",
    "MAX_ACTORS",
    "STORE_CONNECTIONS",
    "WEB_TOKEN",
    "WEB_URL",
)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Host:
    """One supervisor process."""

    def __init__(self, name, command, log, cwd, env):
        self.name, self._log = name, log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def says(self, text, times=1, timeout=30):
        until(lambda: self.log.count(text) >= times, timeout, f"{self.name} to say {text!r}")

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def titled(self, ending):
        found = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).strip().endswith(ending):
                    found.append(process)
        return found

    def actors(self, pool):
        return self.titled(f": {pool}")

    def signal(self, number):
        self.process.send_signal(number)

    def freeze(self):
        """The supervisor and all its actors, as when a VM is paused. Gives the function that thaws them."""
        frozen = [psutil.Process(self.pid), *self.family()]
        send_all(frozen, signal.SIGSTOP)
        return lambda: send_all(frozen, signal.SIGCONT)

    def reload(self):
        before = self.log.count("reloaded:")
        self.signal(signal.SIGHUP)
        self.says("reloaded:", before + 1)

    def stop(self, timeout=40):
        self.signal(signal.SIGTERM)
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()


def send_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Site:
    def __init__(self, folder, broker_url):
        self.folder, self.name = Path(folder), f"app{os.urandom(4).hex()}"
        self.python_path = sys.executable
        self.starts_sessions = False  # whether each command and producer is a session of its own
        self.marks, self.hosts = Marks(self.folder / "marks.jsonl"), []
        self.env = {name: value for name, value in os.environ.items() if name not in _SETTINGS} | {
            "PYTHONPATH": str(ROOT),
            "PROBE_FILE": str(self.marks.path),
            "STATE_DIRECTORY": str(self.folder / "state"),
            "PWD": str(self.folder),
        }
        if broker_url:
            self.env["AMQP_URL"] = broker_url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            if host.process.poll() is None:
                family = [] if linux.AVAILABLE else host.family()
                host.kill()
                send_all(family, signal.SIGKILL)

    def install(self, app, file="jobs.py", **constants):
        """Copies an app here: "bulk" is tests/apps/bulk.py, and "tasks/echo" is tests/tasks/apps/echo.py.

        Each keyword gives the copy another value for one of the app's constants, as in `PERIOD="1h"`.
        """
        area, _, module = app.rpartition("/")
        source = (ROOT / "tests" / area / "apps" / f"{module}.py").read_text()
        for constant, value in constants.items():
            lines = re.findall(rf"(?m)^{constant} = .*\n", source)
            assert len(lines) == 1, f"{app} must set {constant} on exactly one line"
            source = source.replace(f"\n{lines[0]}", f"\n{constant} = {value!r}\n")
        self.env["APP_NAME"] = self.name
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)

    def start(self, *options, host="a", file="jobs.py", cwd=None, under=(), **env):
        """A host's name stands for its state folder. `under` is a command that runs the supervisor's."""
        env = self.env | {"PROBE_HOST": host, "STATE_DIRECTORY": str(self.folder / f"state-{host}")} | env
        log = self.folder / f"{host}-{len(self.hosts)}.log"
        command = [*under, self.python_path, "-m", "supervisor", file, *options]
        self.hosts.append(Host(host, command, log, cwd or self.folder, env))
        return self.hosts[-1]

    def host(self, name):
        return next(host for host in reversed(self.hosts) if host.name == name)

    def _run(self, words, input, env, cwd=None):
        env = {name: value for name, value in (self.env | env).items() if value is not None}
        done = subprocess.run(
            [self.python_path, *words],
            cwd=cwd or self.folder,
            env=env,
            input=input,
            capture_output=True,
            timeout=120,
            start_new_session=self.starts_sessions,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def run(self, *words, file="jobs.py", input=b"", cwd=None, **env):
        return self._run(["-m", "supervisor", file, *words], input, env, cwd)

    def ok(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, *words, **options):
        done = self.run(*words, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def job(self, name, **options):
        return next(job for job in self.json("status", **options)["jobs"] if job["name"] == name)

    def healthy(self, hosts=1, **options):
        def ready():
            status = self.json("status", **options)
            subscribed = [
                host
                for host in status["hosts"]
                if host["jobs"] and all(job["actors"] or job["on_demand"] for job in host["jobs"])
            ]
            return status["healthy"] and len(subscribed) == hosts and status

        return until(ready, 60, "a healthy status")

    def letters(self, count, **options):
        return until(lambda: len(found := self.json("dead", "list", **options)) >= count and found, 60, "dead letters")

    def python(self, source, module="jobs", **env):
        """Runs a producer that has imported the app."""
        done = self._run(["-c", f"from {module} import *\n{textwrap.dedent(source)}"], b"", env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def wait_for(self, what, count=1, timeout=40, since=0, **fields):
        def enough():
            found = [entry for entry in self.marks(what, **fields) if entry["t"] > since]
            return len(found) >= count and found

        return until(enough, timeout, f"{count} of {what} {fields}")

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    def close(self, gate):
        (self.folder / f"gate-{gate}").unlink()
