"""Sends of tracked tasks, on the process's own connections and in a user's transaction."""

import os

import msgspec

from actors import App
from benchmarks.breadth import APP_NAME, DISTANT, POSTGRES, SQLITE, case, side_by_side
from benchmarks.breadth.bare import INSERT_RUN, connect, insert_run, new_run

app = App(APP_NAME)


@app.task(track=True)
def job(number: int):
    pass


@app.task
def untracked(number: int):
    pass


@case("tracked send, SQLite", limit="sqlite3, one insert", store=SQLITE)
@case("tracked send, PostgreSQL", limit="psycopg, one insert", store=POSTGRES)
@case("tracked send, 1 ms away", limit="psycopg, one insert", store=DISTANT)
def one_by_one(bench):
    db = connect(bench)
    return side_by_side(lambda: job.send(1), lambda: insert_run(db))


@case("tracked send, 8 threads, 1 ms away", limit="psycopg, a pool of 8", aim=2, store=DISTANT)
def from_threads(bench):
    from psycopg_pool import ConnectionPool

    pool = bench.enter_context(ConnectionPool(bench.store_url, min_size=8, kwargs={"autocommit": True}))

    def insert():
        with pool.connection() as db:
            insert_run(db)

    return side_by_side(bench.in_threads(8, 25, lambda: job.send(1)), bench.in_threads(8, 25, insert), 200)


@case("tracked `send_async`, 100 coroutines, 1 ms away", limit="psycopg, a pool of 20", aim=2, store=DISTANT)
def from_coroutines(bench):
    from psycopg_pool import AsyncConnectionPool

    pool = AsyncConnectionPool(bench.store_url, min_size=20, kwargs={"autocommit": True}, open=False)
    bench.run(pool.open(wait=True))
    bench.callback(lambda: bench.run(pool.close()))

    async def insert():
        async with pool.connection() as db:
            await insert_run(db)

    ours = bench.in_coroutines(100, 5, lambda: job.send_async(1))
    return side_by_side(ours, bench.in_coroutines(100, 5, insert), 500)


@case("tracked `send_many` of 5,000", limit="psycopg, one insert of arrays", aim=2)
def in_bulk(bench, count=5000):
    db = connect(bench)
    arguments = [{"number": number} for number in range(count)]
    insert = f"""
        insert into perennial_runs (app, job, id, kind, state, body, sent, due, place)
        select '{APP_NAME}', 'bare', id, 'run', 'waiting', body, %s, %s, %s
        from unnest(%b::text[], %b::bytea[]) as new (id, body)"""

    def bare():
        ids = [os.urandom(16).hex() for _ in arguments]
        bodies = [msgspec.json.encode(each) for each in arguments]
        db.execute(insert, (*new_run()[2:], ids, bodies))

    return side_by_side(lambda: job.send_many(arguments), bare, count)


_IN_TRANSACTION = "the same library, one insert and the commit"


@case("`within` on psycopg", limit=_IN_TRANSACTION, task=job)
@case("`within` on psycopg, 1 ms away", limit=_IN_TRANSACTION, store=DISTANT, task=job)
@case("`within` on psycopg, through the outbox", limit=_IN_TRANSACTION, task=untracked)
@case("`within` on sqlite3", limit=_IN_TRANSACTION, store=SQLITE, task=job)
def within_driver(bench, task):
    db = connect(bench)
    job.send(0)  # which makes the tables

    def committing(write):
        db.execute("begin")
        write()
        db.execute("commit")

    return side_by_side(lambda: committing(lambda: task.within(db).send(1)), lambda: committing(lambda: insert_run(db)))


@case("`within` on SQLAlchemy", limit=_IN_TRANSACTION)
@case("`within` on SQLAlchemy, 1 ms away", limit=_IN_TRANSACTION, store=DISTANT)
def within_session(bench):
    import sqlalchemy.orm

    session = sqlalchemy.orm.Session(sqlalchemy.create_engine(bench.store_url.replace("://", "+psycopg://")))
    bench.callback(session.close)

    def ours():
        job.within(session).send(1)
        session.commit()

    def bare():
        session.connection().exec_driver_sql(INSERT_RUN, new_run())
        session.commit()

    return side_by_side(ours, bare)


@case("`status` of a run", limit="psycopg, one select")
def status(bench):
    db = connect(bench)
    id = job.send(1)
    select = "select state from perennial_runs where id = %s"
    return side_by_side(lambda: job.status(id), lambda: db.execute(select, [id]).fetchone())
