import os

from actors import App

app = App(os.environ["APP_NAME"])


@app.loop(cron="30 2 * * *", tz="europe/berlin")
def nightly(): ...
