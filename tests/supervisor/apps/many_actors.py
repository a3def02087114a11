import os

from actors import App

app = App(os.environ["APP_NAME"])

for name in "ab":
    app.task(name=name, processes=130)(lambda: None)
