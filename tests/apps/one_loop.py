import os

from actors import App

app = App(os.environ["APP_NAME"])


@app.loop(every="1s")
def job(): ...
