"""What the supervisor has found out about the broker's set-up, and about work that it has lost."""

import logging
from collections.abc import Callable

from actors.process.linux import uptime
from actors.protocol.actor_messages import LogEntry

SHOWN_FOR = 600.0


class Notices:
    """Any thread may use it."""

    def __init__(self, say: Callable[[LogEntry], None]) -> None:
        self._say = say
        self._said: dict[str, tuple[float, bool]] = {}

    def add(self, text: str, *, is_loss: bool = False) -> None:
        """Logs it, unless that was done lately."""
        if text not in self._recent():
            self._said = {**self._recent(), text: (uptime(), is_loss)}
            self._say(LogEntry("broker", text=text, level=logging.ERROR if is_loss else logging.WARNING))

    def _recent(self) -> dict[str, tuple[float, bool]]:
        return {text: entry for text, entry in self._said.items() if uptime() < entry[0] + SHOWN_FOR}

    @property
    def losses(self) -> list[str]:
        """These make `status` unhealthy for a while."""
        return [text for text, (_, is_loss) in self._recent().items() if is_loss]
