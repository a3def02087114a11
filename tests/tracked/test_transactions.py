"""Sends in the user's transaction, and `once`, on each library's real connections."""

import pytest

from actors.messages.topology import Topology
from tests.lab.broker import depth
from tests.lab.waiting import until


def test_a_send_runs_if_and_only_if_its_transaction_commits(keyed, store_url):
    keyed.install("tracked/transactional")
    keyed.python("import tests.tracked.apps.each_library")
    keyed.start()
    names = ["driver", "autocommit", "connection", "session", "scoped", "django", "async connection", "async session"]
    names += ["async psycopg"] * store_url.startswith("postgres")
    keyed.wait_for("ran", 3 * len(names) + 1)
    assert sorted(entry["text"] for entry in keyed.marks("ran")) == sorted([*names * 3, "last"])


def test_nothing_starts_before_the_commit_and_an_older_transaction_may_commit_last(site, postgres):
    site.env["STORE_URL"] = postgres.database()
    site.install("tracked/transactional")
    site.start()
    site.python("""
        from tests.lab.probe import Marks
        from tests.lab.waiting import until
        ran = Marks(os.environ["PROBE_FILE"])
        send_all(older := connect(), "older")
        send_all(newer := connect(), "newer")
        newer.commit()
        until(lambda: len(ran("ran", text="newer")) == 3)
        assert not ran("ran", text="older")
        older.commit()
    """)
    site.wait_for("ran", 3, text="older")


def test_what_commits_while_the_broker_is_down_runs_once_it_is_back(keyed, broker, relay):
    keyed.install("tracked/transactional")
    relay.cut()
    keyed.start(AMQP_URL=relay.url(broker.url))
    code = """
        db = connect()
        for number in range(100):
            job.within(db).send(str(number))
            db.commit()
        os._exit(0)
    """
    keyed.python(code, AMQP_URL=relay.url(broker.url))
    relay.heal()
    assert sorted(int(entry["text"]) for entry in keyed.wait_for("ran", 100)) == list(range(100))


def test_a_row_is_relayed_again_under_the_same_id_if_its_relay_dies_before_the_delete(keyed, broker):
    keyed.install("tracked/transactional")
    keyed.python("""
        import time
        from actors.store import outbox
        job.within(db := connect()).send("twice")
        db.commit()
        (entry,) = app.destination.store(app).use(lambda db: outbox.take(db, 10))
        app.destination.send([entry.message(app.topology, {}, time.time())])
    """)
    keyed.start("--only", "tracked")
    queue = Topology(keyed.name).task("job").key
    until(lambda: depth(broker, queue) == 2)
    with broker.channel() as channel:
        first, second = (channel.basic_get(queue)[1] for _ in range(2))
    assert (first.message_id, second.headers["twin"]) == (second.message_id, True)


def test_a_late_relay_leaves_alone_the_rows_that_were_sent_since(keyed):
    keyed.install("tracked/transactional")
    printed = keyed.python("""
        from actors.store import outbox
        use = app.destination.store(app).use
        job.within(db := connect()).send("old")
        db.commit()
        old = use(lambda store: outbox.take(store, 10))
        use(lambda store: outbox.remove(store, old))
        job.within(db).send("new")
        db.commit()
        use(lambda store: outbox.put_back(store, old))
        use(lambda store: outbox.remove(store, old))
        print([entry.body for entry in use(lambda store: outbox.take(store, 10))])
    """)
    assert "new" in printed
    assert "old" not in printed


def test_a_relayed_row_is_deleted_by_a_server_that_rounds_the_times_it_gives(site, postgres):
    site.env |= {"STORE_URL": postgres.database(), "PGOPTIONS": "-c extra_float_digits=-3"}
    site.install("tracked/transactional")
    printed = site.python("""
        from actors.store import outbox
        job.within(db := connect()).send("once")
        db.commit()
        app.destination.store(app).use(lambda store: outbox.remove(store, outbox.take(store, 10)))
        print(*db.execute("select count(*) from perennial_outbox").fetchone())
    """)
    assert printed.split() == ["0"]


def test_once_has_one_effect_however_often_the_handler_runs(keyed):
    keyed.install("tracked/transactional")
    keyed.python("db = connect(); db.execute('create table effects (one integer)'); db.commit(); credit.send()")
    host = keyed.start()
    keyed.wait_for("tried", 4)
    host.stop()
    counts = "select count(*), (select count(keep) from perennial_inbox) from effects"
    assert keyed.python(f"print(*connect().execute({counts!r}).fetchone())").split() == ["2", "2"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_connection_to_another_database_is_refused_and_its_transaction_goes_on(offline, postgres, kind, tmp_path):
    store, other = (postgres.database() if kind == "postgres" else str(tmp_path / name) for name in "ab")
    offline.env |= {"STORE_URL": store, "AMQP_URL": "amqp://127.0.0.1:1"}
    offline.install("tracked/transactional")
    code = f"""
        import jobs
        jobs.URL = {other!r}
        db = connect()
        db.execute("create table mine (one integer)")
        assert "does not reach the store" in error_of(job.within(db).send, "text")
        db.execute("insert into mine values (1)")
        assert "is not a connection" in error_of(job.within, db.cursor())
        del os.environ["STORE_URL"]
        assert "need a store" in error_of(job.within(db).send, "text") and "need a store" in error_of(tracked.send, "")
    """
    assert offline.python(code) == ""
