import os

from actors import App
from tests.lab.probe import work

app = App(os.environ["APP_NAME"])

for number in range(5):
    app.loop(every="100ms", name=f"loop{number}", group="all")(lambda: work(0.05))
