"""Times each feature beside its natural limit: the bare library doing the least that the job needs, or the best peer.

Each file in `cases/` has one feature's cases, and is also the app that their supervisors run:

    app = App(APP_NAME)

    @app.task(track=True)
    def job(number: int):
        pass

    @case("tracked send, SQLite", limit="sqlite3, one insert", store=SQLITE)
    def tracked_send(bench):
        return side_by_side(lambda: job.send(1), lambda: bench.db.execute(...))

A case runs in a new process, with a new store and queues. It gets a `Bench`, and returns `Times`.
"""

from benchmarks.breadth.bench import APP_NAME, Bench, note
from benchmarks.breadth.registry import DISTANT, POSTGRES, SQLITE, case
from benchmarks.breadth.timing import Times, side_by_side

__all__ = ["APP_NAME", "DISTANT", "POSTGRES", "SQLITE", "Bench", "Times", "case", "note", "side_by_side"]
