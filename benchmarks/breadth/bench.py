"""What a case works with: its store, its supervisors, and ways to call from many threads or coroutines."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.stored_stack import Deployment

APP_NAME = os.environ.get("APP_NAME", "breadth")


def note(number):
    """For handlers: records a number, such as the time. The case reads them with `Bench.notes`."""
    with open(os.environ["NOTES"], "ab", buffering=0) as notes:  # noqa: PTH123, as a `Path` would triple the time
        notes.write(b"%f\n" % number)


def note_some(number):
    """Records the time of every 500th run, which costs a quick run next to nothing."""
    if not number % 500:
        note(time.time())


class Bench(Deployment):
    """The app and its supervisors reach the store by `store_url`, and so must the limit.

    `db` is a connection with no delay, for setting up and for reading results.
    """

    def __init__(self, app, broker_url, direct_store_url, store_url):
        super().__init__()
        self.broker_url = broker_url
        self.store_url = store_url
        self.deploy(app, broker_url, direct_store_url, store_url)
        self.site.env["APP_NAME"] = APP_NAME
        os.environ.update(self.site.env, STORE_URL=store_url)
        self.run = self.enter_context(asyncio.Runner()).run  # runs a coroutine, always on the same event loop

    def seconds_between_notes(self, count, *options):
        """Runs a supervisor until its handlers have noted so many more times. Returns the mean time between them."""
        earlier = len(self.notes())
        host = self.supervise(*options)
        times = self.notes(earlier + count)[earlier:]
        host.stop()
        return (max(times) - min(times)) / (len(times) - 1)

    def in_threads(self, threads, calls, function):
        """Returns a function for `side_by_side`, in which each of the threads calls `function` so many times."""
        pool = self.enter_context(ThreadPoolExecutor(threads))

        def caller(_):
            for _ in range(calls):
                function()

        return lambda: list(pool.map(caller, range(threads)))

    def in_coroutines(self, coroutines, calls, function):
        """Like `in_threads`, for an async function."""

        async def caller():
            for _ in range(calls):
                await function()

        async def callers():
            await asyncio.gather(*(caller() for _ in range(coroutines)))

        return lambda: self.run(callers())
