"""An app whose engine gets its password from a listener."""

import sqlalchemy

from actors import App

engine = sqlalchemy.create_engine("postgresql+psycopg://shop:first-secret@127.0.0.1:1/shop")
app = App("shop", store=engine)


@sqlalchemy.event.listens_for(engine, "do_connect")
def use_the_latest_password(dialect, record, positional, named):
    named["password"] = "second-secret"


@app.task
def job() -> None: ...
