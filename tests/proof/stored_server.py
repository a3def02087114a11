"""The store, and the connections by which simulated processes reach it.

The product's SQL runs on SQLite, by the store's own clock. A transaction takes no time, so two never interleave. But
a request takes time to come and its answer to go back, and either can be lost. A request can also arrive long after
its sender has given up or died.
"""

import functools

from actors.errors import StoreUnavailable
from actors.store import sql
from actors.store.sqlite import SqliteConnection
from actors.store.store import Store
from tests.proof.threads import sleep, this_process

_WRITES = ("insert", "update", "delete")


@functools.cache
def _database():
    """All stories use the same one, since making its tables and preparing its statements takes longer than a story."""
    return Store(":memory:", "app")


def empty_database():
    db = _database()
    for (table,) in db.execute("select name from sqlite_master where type = 'table' and name <> 'perennial_store'"):
        db.execute(f"delete from {table}")
    return db


class Server:
    def __init__(self, world):
        self._world = world
        self._sqlite = empty_database()._connection
        self._ambushes = []  # late requests that arrive just after a send

    @property
    def in_transaction(self):
        return self._sqlite._connection.in_transaction

    def read(self, text):
        return self._sqlite._connection.execute(text).fetchall()

    def execute(self, statements, options):
        now = self._world.wall()
        return self._sqlite.execute([(text, {**values, "now": now}) for text, values in statements], **options)

    def play(self, script):
        """At once, and with no fault."""
        plain = sql.in_dialect(script, sql.SQLITE, "app", self._world.wall)
        return sql.play(plain, lambda text, values: self._sqlite._connection.execute(text, values).fetchall())

    def execute_late(self, host, statements, options):
        """A late claim does harm only if it finds work when its actor is no longer in doubt. Half wait for that."""
        if self._world.chance.random() < 0.5:
            self._ambushes.append((host, statements, options))
        else:
            self._world.after(self._world.chance.uniform(0.1, 4), self.execute, statements, options)

    def on_send(self):
        ambushes, self._ambushes = self._ambushes, []
        for host, statements, options in ambushes:
            if self._world.now > host.delayed_until + 1:
                self.execute(statements, options)
            else:
                self._ambushes.append((host, statements, options))

    def roll_back(self):
        self._sqlite.roll_back()


class Connection(SqliteConnection):
    """Takes the place of the product's connection, in the process whose thread opens it."""

    def __init__(self, *_, **__):
        self._process = this_process()
        self._world, self._host = self._process.world, self._process.host
        self._server = self._world.server

    def execute(self, statements, **options):
        world, host, server = self._world, self._host, self._server
        if not self._process.alive:
            raise StoreUnavailable("its process is dead")
        if not server.in_transaction:
            sleep(world.chance.choice((0.001, 0.002, 0.02)))
            if world.now < host.store_returns:
                raise ConnectionError("the store is down")
            if world.now < max(host.delayed_until, host.killed_until) and _is_a_whole_write(statements):
                self._maybe_be_late(statements, options)
        elif world.now < host.answers_return and world.chance.random() < 0.1:
            raise ConnectionError("the connection was lost amid a transaction")
        rows = server.execute(statements, options)
        if not server.in_transaction and world.now < host.answers_return and world.chance.random() < 0.3:
            cut_off_until = min(host.answers_return, world.now + world.chance.choice((0, 0, 3, 15)))
            host.store_returns = max(host.store_returns, cut_off_until)
            sleep(0.1)
            raise ConnectionError("no answer")
        return rows

    def _maybe_be_late(self, statements, options):
        is_a_claim = any("owner = :owner, started" in text for text, _ in statements)
        if self._world.chance.random() < (0.7 if is_a_claim else 0.2):
            self._server.execute_late(self._host, statements, options)
            if self._world.now < self._host.killed_until:
                self._host.killed_until = 0
                self._process.kill()
                sleep(0)
            raise ConnectionError("no answer")

    def roll_back(self):
        self._server.roll_back()

    close = roll_back


def _is_a_whole_write(statements):
    texts = [text for text, _ in statements]
    return (texts[0] != "begin" or texts[-1] == "commit") and any(text.startswith(_WRITES) for text in texts)
