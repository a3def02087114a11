"""The supervisor's side of a template: the process that imports one version of the app and forks its actors."""

import os
import socket
from collections.abc import Callable

import msgspec

from actors import settings
from actors.errors import UsageError
from actors.protocol.pipe import Pipe
from supervisor.processes.launch import Start
from supervisor.processes.lifeline import Lifeline
from supervisor.processes.poller import Output, Poller
from supervisor.processes.template_messages import PROTOCOL, Exited, Failed, Forked, Loaded, News, Suspended

_OTHER_RELEASE = "the new code comes with another release of Perennial, which needs a restart"


class Template:
    """Starts a template, which imports one version of the app, and has it fork actors."""

    def __init__(
        self, start: Start, target: str, actor_list: int, poller: Poller, on_line: Callable[[str], None]
    ) -> None:
        self.loaded: Loaded | None = None
        self.failed: Failed | None = None
        # Called with each message about an actor, and with None when the template has loaded, failed or died.
        self.on_news: Callable[[Forked | Exited | Suspended | None], None] = lambda _: None
        self._poller = poller
        self._lifeline = Lifeline()
        self._output = Output(poller, on_line)
        ours, theirs = socket.socketpair()
        passed = [theirs.fileno(), self._lifeline.theirs.fileno(), actor_list]
        try:
            self._process = start(target, passed, self._output.writer)
        except OSError as error:
            ours.close()
            self._lifeline.kill()
            self._output.close()
            raise UsageError(f"Cannot start {error.filename or 'a process'}: {error.strerror}.") from None
        finally:
            theirs.close()
            self._lifeline.theirs.close()
            os.close(self._output.writer)
        self._lifeline.attach(self._process.pid)
        self._control = Pipe[News](ours, News)
        self._control.send(settings.flags)  # sent on the pipe, since `ps` would show a password on the command line
        self.alive = True
        poller.watch(self._control, self._read)

    def _read(self) -> None:
        try:
            news = self._control.receive()
        except msgspec.DecodeError:
            news = [Failed(_OTHER_RELEASE, [])]
        for each in news:
            if isinstance(each, Loaded) and each.protocol == PROTOCOL:
                self._output.drain()
                self.loaded = each
                self.on_news(None)
            elif isinstance(each, Loaded | Failed):
                self.failed = each if isinstance(each, Failed) else Failed(_OTHER_RELEASE, [])
                self.on_news(None)
            else:
                self.on_news(each)
        if self._control.closed:
            self.close()
            if not (self.loaded or self.failed):
                last = f": {self._output.tail[-1]}" if self._output.tail else ""
                self.failed = Failed(f"Importing the app ended its process (status {self._status}){last}", [])
            self.on_news(None)

    def fork(self, id: str, descriptors: list[int]) -> bool:
        """Asks for a new actor, and passes its descriptors. Returns False if the request could not be sent."""
        try:
            socket.send_fds(self._control.socket, [id.encode()], descriptors)
        except OSError:
            return False
        return True

    def close(self) -> None:
        if self.alive:
            self.alive = False
            self._poller.forget(self._control)
            self._lifeline.kill()
            self._status = self._process.wait()
            self._control.socket.close()
            self._output.close()
