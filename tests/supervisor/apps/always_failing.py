import os

from actors import App, RetryPolicy

app = App(os.environ["APP_NAME"])


@app.task(retry=RetryPolicy(attempts=100, first=0))
def failing():
    raise ValueError("x" * 1000)
