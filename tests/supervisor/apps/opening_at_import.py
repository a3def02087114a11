import os
import sqlite3
import threading

from actors import App
from tests.lab.probe import mark

OPENS = "database"

app = App(os.environ["APP_NAME"])


if OPENS == "database":
    db = sqlite3.connect("db")
    db.execute("create table if not exists t (x)")
else:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
IMPORTED_BY = os.getpid()


@app.task
def one():
    mark("ran", importer=IMPORTED_BY)


@app.task
def two():
    mark("ran", importer=IMPORTED_BY)
