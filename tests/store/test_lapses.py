"""Supervisors time a lease that is not renewed, and a new supervisor goes on from where the last one got to."""

import contextlib
from unittest.mock import Mock

import pytest

from actors.store.lease import LEASE, Lease
from actors.store.store import Store
from actors.tracked.upkeep import Lapses


class Fleet:
    """One actor, and one supervisor at a time, on a clock that the test moves."""

    def __init__(self, db):
        self.now = 0
        self._db = db
        self.lease = Lease(db, "actor", Mock(), lambda: self.now)
        self.lease.keep()

    def run_a_supervisor(self, seconds):
        """Gives the time at which it found that the lease had lapsed, if it did."""
        lapses = Lapses(self._db, Mock(), lambda: self.now)
        for _ in range(seconds):
            if lapses.find():
                return self.now
            self.now += 1
        return None


@pytest.fixture
def fleet(store_url):
    with contextlib.closing(Store(store_url, "lapses")) as db:
        yield Fleet(db)


def test_a_lease_lapses_though_no_supervisor_lives_as_long_as_the_lease(fleet):
    times = [fleet.run_a_supervisor(21) for _ in range(4)]
    assert times[:3] == [None, None, None]
    assert LEASE < times[3] <= LEASE + 5


def test_a_renewal_starts_the_wait_again(fleet):
    assert fleet.run_a_supervisor(55) is None
    fleet.lease.keep()
    assert fleet.run_a_supervisor(100) == 55 + LEASE + 1
