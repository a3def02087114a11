import contextlib
import os
import signal
import sqlite3
import sys
from datetime import UTC, datetime
from pathlib import Path

from actors import App, Event, RetryPolicy, Row, current
from actors.spare_line import passes
from actors.tracked import claimer, endings
from tests.lab.probe import is_open, mark

DIES_AT_EACH_STEP = False
FAULT = None
WITH_WITNESS = False
SOURCE_KILLS_ACTOR = False

app = App(os.environ["APP_NAME"])


registered = Event(app.name + ".registered")


@app.on(registered, once_per="user_id", retry=RetryPolicy(attempts=3, first="100ms"))
def welcome(user_id: int):
    mark("try", user=user_id)
    if user_id == 13 and not is_open("fixed"):
        raise ValueError("unlucky")
    mark("welcome", user=user_id)


@app.spare_line(welcome, start=0, every="200ms", batch=50, lag="1s")
def users(after, limit):
    with contextlib.closing(sqlite3.connect("users.db", timeout=30)) as db:
        rows = db.execute("select id, created from users where id > ? order by id limit ?", (after, limit))
        rows = [Row(id, datetime.fromtimestamp(created, UTC), {"user_id": id}) for id, created in rows]
    return spoil(rows)


def spoil(rows):
    return rows


if DIES_AT_EACH_STEP:

    def dies_once(owner, step, after):
        original = getattr(owner, step)

        def method(*args, **options):
            result = original(*args, **options) if after else None
            has_no_effect = after and step == "claim" and not result.runs
            if not (has_no_effect or is_open(f"{step}-{after}")):
                Path(f"gate-{step}-{after}").touch()
                mark("killed")
                os.kill(os.getpid(), signal.SIGKILL)
            return result if after else original(*args, **options)

        setattr(owner, step, method)

    if "cursor" not in sys.argv:
        for after in False, True:
            dies_once(passes, "move_cursor", after)  # in the transaction that stores the rows
            dies_once(claimer.Claimer, "claim", after)
            dies_once(endings, "store", after)
        dies_once(passes.Passes, "take_in", after=True)

    @app.around
    def dies_in_a_run():
        if current().key == '"107"' and not is_open("run"):
            Path("gate-run").touch()
            mark("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        yield


if FAULT:

    def spoil(rows):
        if is_open("fixed"):
            return rows
        match FAULT:
            case "backwards":
                return rows[::-1]
            case "naive time":
                return [Row(1, datetime.now(), {"user_id": 1})]
            case "wrong arguments":
                return [Row(row.position, row.created, {"user": 1}) for row in rows]
            case "raises":
                return 1 / 0


if WITH_WITNESS:

    @app.task(once_per="user_id")
    def witness(user_id: int):
        mark("seen", user=user_id)

    app.spare_line(witness, start=0, every="200ms", lag="1s", name="same_users")(users.function)

if SOURCE_KILLS_ACTOR:

    def spoil(rows):
        mark("read")
        os._exit(3)
