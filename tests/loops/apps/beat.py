import os

from actors import App, RetryPolicy
from tests.lab.probe import work

app = App(os.environ["APP_NAME"])


@app.loop(every="1500ms", lease="6s", retry=RetryPolicy(attempts=100, first="100ms", factor=1))
def beat():
    work(0.4)
