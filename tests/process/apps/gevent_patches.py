import os

import gevent.monkey

from actors import App

app = App(os.environ["APP_NAME"])


gevent.monkey.patch_all()


@app.task
def job(): ...
