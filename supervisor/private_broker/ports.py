"""Loopback ports that stay ours while the server on them is starting or down."""

import random
import socket

from actors.errors import UsageError

LOOPBACK = "127.0.0.1"
_RANGE = range(10240, 32768)  # below the ports that the kernel gives to outgoing connections


class Port:
    """A free TCP port, the preferred one if possible.

    We bind the UDP port of the same number, so that no other `Port` chooses it while its server is down.
    """

    def __init__(self, preferred: int | None = None) -> None:
        candidates = [preferred] if preferred is not None and preferred in _RANGE else []
        for number in candidates + random.SystemRandom().sample(_RANGE, 200):
            self.number = number
            self._claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._claim.bind((LOOPBACK, number))
                socket.create_server((LOOPBACK, number)).close()
            except OSError as error:
                self.release()
                failure = error
            else:
                return
        raise UsageError(f"cannot listen on {LOOPBACK}: {failure.strerror}. Check that the loopback interface is up")

    def answers(self) -> bool:
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((LOOPBACK, self.number)) == 0

    def release(self) -> None:
        self._claim.close()
