"""On SQLite, a handler's own transaction keeps every lease from being renewed for as long as it lasts."""

import subprocess
import sys
from unittest.mock import Mock

import pytest

from actors.store.lease import LEASE, Lease
from actors.store.store import Store
from actors.tracked.upkeep import Lapses


@pytest.mark.parametrize(("lease", "seconds"), [(3, 6), pytest.param(60, 70, marks=pytest.mark.slow)])
def test_a_transaction_that_outlasts_the_lease_kills_neither_its_run_nor_another(site, lease, seconds):
    site.env |= {"STORE_URL": str(site.folder / "store.sqlite3"), "LEASE": str(lease)}
    site.install("long_writer")
    site.start()
    other = site.python("print(bystander.send())").strip()
    site.wait_for("start")
    own = site.python(f"print(write_for.send({seconds}))").strip()
    site.wait_for("committed", timeout=seconds + 30)
    site.open("finish")
    site.python(f"write_for.wait({own!r}, '30s'), bystander.wait({other!r}, '30s')")
    assert [start["job"] for start in site.marks("start")] == ["bystander", "write_for"]


def test_a_lease_does_not_lapse_while_its_holder_is_alive(tmp_path):
    db, now = Store(str(tmp_path / "store"), "app"), 0
    for owner in "alive", "dead":
        Lease(db, owner, Mock(), lambda: 0).keep()
    lapses = Lapses(db, Mock(), lambda: now)

    def found():
        return sorted(death.owner for death in lapses.find())

    code = f"from actors.store import presence; print(presence.show({db.location!r}, 'alive'), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as actor:
        assert actor.stdout.readline() == b"True\n"
        assert found() == []
        now = 2 * LEASE
        assert found() == ["dead"]
        actor.kill()
    assert found() == ["dead"]  # its children may not have been killed yet
    assert found() == ["alive", "dead"]
