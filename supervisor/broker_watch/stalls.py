"""Which timer queues have stopped giving their timers back, as told by the probes that are sent through them."""

from collections.abc import Mapping

from actors.broker.topology import TIMER_QUEUES

PROBE_EVERY = 10.0
PROBED = [timer_queue for timer_queue, length in TIMER_QUEUES.items() if length < 60]
_PATIENCE = 2.5 * PROBE_EVERY


class Stalls:
    def __init__(self, now: float) -> None:
        self._heard = dict.fromkeys(PROBED, now)

    def hear(self, timer_queue: str, now: float) -> None:
        if timer_queue in self._heard:
            self._heard[timer_queue] = now

    def stalled(self, now: float) -> list[str]:
        """A purge deletes every probe in a timer queue, so a silence as long as its delay proves nothing."""
        return [name for name, heard in self._heard.items() if now > heard + TIMER_QUEUES[name] + _PATIENCE]


def describe(stalled: list[str], backlogs: Mapping[str, int]) -> str:
    """A timer that a full queue refuses holds up those behind it, so a backlog is the first thing to suspect."""
    text = f"timers are stuck in {', '.join(stalled)}, so retries and `later` tasks wait."
    restart = "restart the broker's nodes one at a time, which loses nothing"
    if not (longest := sorted(filter(backlogs.get, backlogs), key=lambda queue: -backlogs[queue])[:3]):
        return f"{text} If it lasts, {restart}"
    return (
        f"{text} The likely cause is a full queue: {', '.join(longest)}. Let its job catch up, or raise its max-length."
        f" If no policy limits it, {restart}"
    )
