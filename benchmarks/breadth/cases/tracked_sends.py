"""Sends of tracked tasks, on the process's own connections."""

from actors import App
from benchmarks.breadth import APP_NAME, DISTANT, POSTGRES, SQLITE, case, side_by_side
from benchmarks.breadth.bare import connect, insert_run

app = App(APP_NAME)


@app.task(track=True)
def job(number: int):
    pass


@case("tracked send, SQLite", limit="sqlite3, one insert", store=SQLITE)
@case("tracked send, PostgreSQL", limit="psycopg, one insert", store=POSTGRES)
@case("tracked send, 1 ms away", limit="psycopg, one insert", store=DISTANT)
def one_by_one(bench):
    db = connect(bench)
    return side_by_side(lambda: job.send(1), lambda: insert_run(db))
