"""Tells systemd how the supervisor is doing. Without NOTIFY_SOCKET it does nothing."""

import contextlib
import os
import socket


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.wanted = bool(address)
        self._phase = ""

    def enter(self, phase: str) -> None:
        if phase != self._phase:
            self._phase = phase
            self.send(**{phase: 1})

    def send(self, **fields: object) -> None:
        if self.wanted:
            text = "\n".join(f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(text.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
