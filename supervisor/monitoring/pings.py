"""Sends the requests of loops' `monitor=`. The supervisor does that, so that they outlast the actor that asked."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

import tenacity

from actors.protocol.actor_messages import LogEntry, MonitorPing

_TIMEOUT = 10.0
_ATTEMPTS = 4
_MOST_WAITING = 100  # for each loop. Beyond that, the oldest are dropped
_WAIT_AT_EXIT = 2.0


def _get(url: str) -> None:
    import urllib.request  # heavy, and most apps have no monitor

    urllib.request.urlopen(urllib.request.Request(url, headers={"User-Agent": "perennial"}), timeout=_TIMEOUT).close()


def _was_not_taken(error: BaseException) -> bool:
    """Whether the monitor has surely not counted the ping. After a timeout it may have, so that is not tried again."""
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code == 429
    return isinstance(error, URLError)


class Pinger:
    """Each loop's pings go out in order, on a thread that lasts while any wait. So a slow monitor holds up no other."""

    def __init__(self, say: Callable[[LogEntry], None]) -> None:
        """`say` is called on other threads."""
        self._say = say
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[str]] = {}  # by loop: URLs
        self._threads: dict[str, threading.Thread] = {}
        self._failing: set[tuple[str, str]] = set()  # loops and URLs whose last ping failed, and has been logged

    def send(self, ping: MonitorPing) -> None:
        with self._lock:
            self._waiting.setdefault(ping.job, deque(maxlen=_MOST_WAITING)).append(ping.url)
            if ping.job not in self._threads:
                thread = threading.Thread(target=self._send_waiting, args=[ping.job], name="monitor", daemon=True)
                self._threads[ping.job] = thread
                thread.start()

    def _send_waiting(self, job: str) -> None:
        while True:
            with self._lock:
                if not self._waiting[job]:
                    del self._threads[job]
                    return
                url = self._waiting[job].popleft()
            self._send(job, url)

    def _send(self, job: str, url: str) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_was_not_taken),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=tenacity.wait_exponential(multiplier=0.5),
            reraise=True,
        )
        try:
            retrying(_get, url)
        except Exception as error:
            if (job, url) not in self._failing:
                self._failing.add((job, url))
                # The URL is a secret, and other errors can quote what the server made of it.
                cause = error if isinstance(error, OSError) else type(error).__name__
                text = f"could not ping its monitor at {urlsplit(url).hostname}: {cause}"
                self._say(LogEntry("monitor", job, text, logging.WARNING))
        else:
            self._failing.discard((job, url))

    def close(self) -> None:
        """Waits briefly for the last pings, such as that of a run which ended during the stop."""
        deadline = time.monotonic() + _WAIT_AT_EXIT
        with self._lock:
            threads = list(self._threads.values())
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
