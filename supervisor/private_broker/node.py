"""One RabbitMQ node in a folder of its own: its ports, its files and its processes."""

import contextlib
import re
import secrets
import shutil
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from actors.errors import BrokerUnavailable
from supervisor.private_broker import settings
from supervisor.private_broker.files import URL, read, write_private
from supervisor.private_broker.ports import LOOPBACK, Port
from supervisor.private_broker.programs import Programs
from supervisor.processes.child import Child


def start_epmd(program: Path, port: Port, folder: Path) -> Child:
    """Starts our own epmd, Erlang's port mapper, and returns once it listens.

    The epmd that Erlang would start listens on every interface and never exits.
    """
    log = folder / "epmd.log"
    epmd = Child([program, "-address", LOOPBACK, "-port", str(port.number)], log, env={}, cwd=folder)
    deadline = time.monotonic() + 30
    while not port.answers():
        if epmd.status is not None or time.monotonic() > deadline:
            epmd.kill()
            raise BrokerUnavailable(f"{program} did not start: {read(log) or 'it printed nothing'}")
        time.sleep(0.005)
    return epmd


STOP_PATIENCE = 20.0


class Node:
    """A RabbitMQ node that can be started and stopped any number of times. It keeps its ports until `close`.

    `config` and `advanced` are the texts of rabbitmq.conf and advanced.config. The nodes of a cluster each have a
    `name`, and share an `epmd` that the caller runs.
    """

    def __init__(
        self,
        folder: Path,
        programs: Programs,
        *,
        config: str = "",
        advanced: str = "",
        name: str = "perennial",
        epmd: Port | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self.programs = programs
        self.name = f"{name}@localhost"
        self.config = config
        self.advanced = advanced
        self.server: Child | None = None
        self._epmd: Child | None = None
        self._runs_epmd = epmd is None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        self._password = self._secret("password")
        self._cookie = self._secret(".erlang.cookie")
        self._ports = self._claim_ports()
        self.port, distribution, own_epmd = self._ports
        self._epmd_port = epmd or own_epmd
        self.url = f"amqp://{settings.USER}:{self._password}@{LOOPBACK}:{self.port.number}/%2F"
        self.environment = settings.environment(
            self.folder,
            programs,
            self.name,
            amqp=self.port.number,
            distribution=distribution.number,
            epmd=self._epmd_port.number,
        )

    def start(self, inherit: Sequence[int] = ()) -> Child:
        """Starts the node, without waiting for it to boot. It accepts logins as soon as its port answers."""
        self.kill()
        self._write_files()
        if self._runs_epmd:
            self._epmd = start_epmd(self.programs.epmd, self._epmd_port, self.folder)
        log = self.folder / "console.log"
        self.server = Child([self.programs.server], log, inherit, env=self.environment, cwd=self.folder, umask=0o077)
        return self.server

    def stop(self) -> None:
        if self.server:
            self.server.stop(STOP_PATIENCE)
        self.kill()

    def kill(self) -> None:
        for child in self.server, self._epmd:
            if child:
                child.kill()

    def erase(self) -> None:
        """Deletes the data of a node that is not running. Its ports and login stay."""
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.folder / "data")

    def close(self) -> None:
        self.kill()
        for port in self._ports:
            port.release()

    def cause_of_death(self) -> str:
        status = self.server.status if self.server else None
        if status is not None and status < 0:
            return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
        if status == 0:
            return "something told it to stop"
        return _error_in(read(self.folder / "console.log")) or f"it exited with status {status}"

    def _secret(self, name: str) -> str:
        kept = read(self.folder / name)
        return kept if re.fullmatch("[0-9a-f]{48}", kept) else secrets.token_hex(24)

    def _claim_ports(self) -> list[Port]:
        kept = re.fullmatch("([0-9]{5}) ([0-9]{5}) ([0-9]{5})", read(self.folder / "ports"))
        return [Port(int(kept[group]) if kept else None) for group in (1, 2, 3)]

    def _write_files(self) -> None:
        files = {
            "password": self._password,
            ".erlang.cookie": self._cookie,
            "ports": " ".join(str(port.number) for port in self._ports),
            "inetrc": settings.INETRC,
            "base.config": settings.BASE_CONFIG,
            "login.json": settings.login(self._password),
            "rabbitmq.conf": self.config,
            "advanced.config": self.advanced,
            URL: self.url,
        }
        for name, text in files.items():
            if text:
                write_private(self.folder / name, f"{text}\n")
            else:
                (self.folder / name).unlink(missing_ok=True)


def _error_in(console: str) -> str:
    """The part of a dead node's output that says why, on one line."""
    console = re.sub(r"\x1b\[[0-9;]*m", "", console)
    # Drop the log's lines, which begin with a date.
    printed = re.sub(r"(?m)^\d{4}-\d\d-\d\d .*\n?", "", console).strip()
    failed = re.search(r"(?ms)^BOOT FAILED\s+=+\s+(.+?)(?:\n\s*\n|\Z)", printed)
    return " ".join((failed[1] if failed else printed.rpartition("\n")[2]).split())[:300]
