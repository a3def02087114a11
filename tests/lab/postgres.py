"""A real PostgreSQL server on loopback."""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

import psycopg

from supervisor.private_broker.ports import LOOPBACK, Port
from supervisor.processes.child import Child
from tests.lab.waiting import until


def _programs():
    if server := os.environ.get("TEST_POSTGRES_SERVER"):
        return Path(server).resolve().parent
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if initdb := packaged[-1] if packaged else shutil.which("initdb"):
        return Path(initdb).resolve().parent
    raise RuntimeError("PostgreSQL is not installed. Run scripts/test, or: apt install postgresql")


def as_ordinary_user(folder):
    """The start of a command line. PostgreSQL refuses to be root, and root's temporary folders are closed to others."""
    if os.geteuid():
        return []
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    # In a mount namespace of its own, the folder appears at a path that anyone can reach.
    enter = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /mnt && cd /mnt && exec "$@"', folder]
    return [*enter, "setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]


class Postgres:
    """Entering starts it. The port and the login stay the same over restarts. `settings` are the server's own."""

    def __init__(self, folder, **settings):
        self._settings = settings
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)
        self._bin = _programs()
        self._prefix = as_ordinary_user(self.folder)
        self._options = {"cwd": self.folder, "env": {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}}
        self._password = secrets.token_hex(16)
        self._numbers = itertools.count(1)
        self._server = None
        self._claim = Port()
        self.port = self._claim.number

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._server:
            self._server.stop(10, signal.SIGQUIT)
        self._claim.release()

    @property
    def running(self):
        return self._server is not None and self._server.status is None

    @property
    def pid(self):
        return self._server.pid

    def start(self):
        """Start it, if it is not running, and wait until it accepts logins."""
        if not (self.folder / "data").exists():
            self._create()
        if not self.running:
            argv = [self._bin / "postgres", "-D", "data", "-h", LOOPBACK, "-p", str(self.port), "-k", "", "-F"]
            # Memory in files of the folder, so that a killed server leaves none in /dev/shm.
            argv += ["-c", "dynamic_shared_memory_type=mmap"]
            argv += [f"--{name}={value}" for name, value in self._settings.items()]
            self._server = Child([*self._prefix, *argv], self.folder / "server.log", **self._options)
        until(self._accepts_logins, 60, f"PostgreSQL in {self.folder} to start")

    def stop(self):
        """Stop it at once, closing the connections of its clients."""
        self._server.stop(20, signal.SIGINT)

    def read_only(self, on):
        """Have it refuse writes, on open connections too, as after a failover to a replica. Or end that."""
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"ALTER SYSTEM SET default_transaction_read_only = {on}")
            connection.execute("SELECT pg_reload_conf()")
            wanted = ("on" if on else "off",)
            until(lambda: connection.execute("SHOW default_transaction_read_only").fetchone() == wanted)

    def database(self, *, store_on_path=True):
        """The URL of a new, empty database. By default, a test's own queries find the store without its schema."""
        name = f"lab{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
            if store_on_path:
                connection.execute(f'ALTER DATABASE {name} SET search_path = "$user", public, perennial')
        return self._url(name)

    def dump(self, url):
        """That database as SQL, from `pg_dump`."""
        argv = [self._bin / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()
        return "\n".join(line for line in lines if not line.startswith("\\"))  # those are for psql

    def standby(self, folder):
        """A streaming replica of this server. Entering starts it."""
        standby = Postgres(folder, **self._settings)
        standby._password = self._password
        argv = [self._bin / "pg_basebackup", "-D", "data", "-R", "-c", "fast", "--no-sync", "-d", self._url("postgres")]
        subprocess.run([*standby._prefix, *argv], check=True, **standby._options)
        return standby

    def _url(self, database):
        return f"postgresql://lab:{self._password}@{LOOPBACK}:{self.port}/{database}"

    def _create(self):
        argv = [self._bin / "initdb", "-D", "data", "-U", "lab", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        password = self.folder / "password"
        password.touch(0o600)
        password.write_text(self._password)
        os.chown(password, self.folder.stat().st_uid, -1)
        done = subprocess.run(
            [*self._prefix, *argv, "--pwfile=password"], capture_output=True, text=True, **self._options
        )
        if done.returncode:
            raise RuntimeError(f"initdb failed: {done.stderr}")

    def _accepts_logins(self):
        if self._server.status is not None:
            raise RuntimeError(f"PostgreSQL died: {(self.folder / 'server.log').read_text()}")
        try:
            psycopg.connect(self._url("postgres"), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True
