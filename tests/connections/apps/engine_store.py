"""An app whose store is an engine that has its schema only in `connect_args`."""

import os

import sqlalchemy

from actors import App, current

engine = sqlalchemy.create_engine(os.environ["ENGINE_URL"], connect_args={"options": "-c search_path=shop"})
app = App(os.environ["APP_NAME"], store=engine)


@app.task(track=True)
def credit() -> bool:
    with engine.begin() as db:
        return current().once(db)
