import os

from actors import App

app = App(os.environ["APP_NAME"])

for number in range(200):
    app.task(name=f"job_{number:03}", group="all")(lambda: None)
