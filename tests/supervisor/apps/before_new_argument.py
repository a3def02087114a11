import os

from actors import App

app = App(os.environ["APP_NAME"])


@app.task
def job(): ...
