"""An app, its store, and a way to drive sync and async connections to that from one plain test."""

import asyncio
import contextlib
import inspect
import uuid

import django.db
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import create_async_engine

from actors import App
from actors.run import ManagedRun
from actors.store.store import Store

ASYNC_DRIVERS = ("psycopg_async", "asyncpg", "aiosqlite")


class Lab:
    def __init__(self, location, request):
        self.location = location
        self.request = request
        self.is_postgres = location.startswith("postgresql:")
        self.is_async = False
        self.ran = []
        self.app = App("shop", store=location)
        self.plain = self.app.task(name="plain")(self._handler())
        self.tracked = self.app.task(name="tracked", track=True)(self._handler())
        self.run = ManagedRun("plain", uuid.uuid4().hex, 1)
        self.run.begin(self.app)
        self._stack = contextlib.ExitStack()
        self._loop = self._stack.enter_context(asyncio.Runner())
        self.store = self._stack.enter_context(contextlib.closing(Store(location, "shop")))
        for table in ("outbox", "runs", "waits", "inbox"):
            self.store.execute(f"delete from ${table}")

    def _handler(self):
        def handler(text: str) -> None:
            self.ran.append(text)

        return handler

    def close(self):
        self._stack.close()

    def done(self, result):
        """Awaits the result, if it needs that."""

        async def awaited():
            return await result

        return self._loop.run(awaited()) if inspect.isawaitable(result) else result

    def closing(self, connection):
        self._stack.callback(lambda: self.done(connection.close()))
        return connection

    @contextlib.contextmanager
    def entered(self, manager):
        """A `with` or an `async with`, whichever the manager takes."""
        if not hasattr(manager, "__aenter__"):
            with manager as value:
                yield value
            return
        self.is_async = True
        value = self.done(manager.__aenter__())
        try:
            yield value
        except BaseException as error:
            self.done(manager.__aexit__(type(error), error, error.__traceback__))
            raise
        self.done(manager.__aexit__(None, None, None))

    def engine(self, driver, **options):
        url = self.location.partition("://")[2] if self.is_postgres else f"/{self.location}"
        url = f"{'postgresql' if self.is_postgres else 'sqlite'}+{driver}://{url}"
        engine = (create_async_engine if driver in ASYNC_DRIVERS else sqlalchemy.create_engine)(url, **options)
        self._stack.callback(lambda: self.done(engine.dispose()))
        return engine

    def django(self, **settings):
        """A connection under the alias "shop"."""
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": self.location}
        if self.is_postgres:
            login = conninfo_to_dict(self.location)
            database = {name.upper(): value for name, value in login.items()}
            database |= {"ENGINE": "django.db.backends.postgresql", "NAME": login["dbname"]}
        connection = django.db.ConnectionHandler({"default": {}, "shop": database | settings})["shop"]
        django.db.connections["shop"] = connection
        return self.closing(connection)

    def send(self, task, text):
        return self.done(task.send_async(text) if self.is_async else task.send(text))

    def send_three(self, db, text):
        """One goes to the outbox, and two are rows, of which the second has to read the first."""
        self.send(self.plain.within(db), text)
        first = self.send(self.tracked.within(db), text)
        self.send(self.tracked.within(db).after([first]), text)

    def once(self, db, run=None):
        run = run or self.run
        return self.done(run.once_async(db) if self.is_async else run.once(db))

    def committed(self):
        """How many sends and how many records of `once` another connection sees."""
        count = "select (select count(*) from $outbox) + (select count(*) from $runs), (select count(*) from $inbox)"
        return self.store.execute(count)[0]
