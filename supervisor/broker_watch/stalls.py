"""Decides which timer queues are stalled: their messages expire, but never come out.

A probe is a message that a supervisor sends through a timer queue to itself, to see that the queue works.
"""

from collections.abc import Mapping

from actors.messages.topology import TIMER_QUEUES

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
        """The timer queues from which no probe has come back for too long.

        The time allowed includes the queue's own TTL, since after a purge the first new probe takes that long.
        """
        return [name for name, heard in self._heard.items() if now > heard + TIMER_QUEUES[name] + _PATIENCE]


def describe(stalled: list[str], backlogs: Mapping[str, int]) -> str:
    """A warning that names the stalled timer queues and the likely cause.

    If a timer's destination is full, the timers behind it wait too. So the longest `backlogs` are the first suspects.
    """
    text = f"timers are stuck in {', '.join(stalled)}, so retries and `later` tasks wait."
    restart = "restart the broker's nodes one at a time, which loses nothing"
    longest = sorted((queue for queue in backlogs if backlogs[queue]), key=lambda queue: -backlogs[queue])[:3]
    if not longest:
        return f"{text} If it lasts, {restart}"
    return (
        f"{text} The likely cause is a full queue: {', '.join(longest)}. Let its job catch up, or raise its max-length."
        f" If no policy limits it, {restart}"
    )
