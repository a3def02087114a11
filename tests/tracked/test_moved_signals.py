"""A signal is not lost if its run is moved to a renamed task before the signal commits."""

import contextlib

from actors.client import runs
from actors.messages.envelope import Envelope
from actors.store import tables
from actors.store.store import Store
from actors.tracked import joins, moving


def test_a_signal_that_commits_after_its_run_has_moved_follows_the_run(store_url):
    with contextlib.closing(Store(store_url, "app")) as db:
        db.play(runs.add("old", [runs.NewRun(Envelope(b"{}", "moved", 0))]))
        moving.to_tracked_task(db, "old", "new", with_schedules=False)
        for run in ("moved", "pruned"):
            db.execute(tables.steps.ADD_SIGNAL, job="old", run=run, name="approved", value="true")
        joins.resolve(db)
        joins.resolve(db)
        assert db.execute("select job, run, name, state from $steps") == [("new", "moved", "approved", "done")]
