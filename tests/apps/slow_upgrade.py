"""A producer whose upgrade of the store never gets as far as its commit."""

import os
import time

from actors.store import formats
from actors.store.sql import Statement
from actors.store.store import Store
from tests.lab.probe import mark


def never_ending(dialect, last_step=formats.STEPS[-1]):
    yield from last_step(dialect)
    mark("upgrading")
    while True:
        yield Statement("select 1"), {}
        time.sleep(0.1)


if __name__ == "__main__":
    formats.STEPS[-1] = never_ending
    Store(os.environ["STORE_URL"], "stored").identity()
