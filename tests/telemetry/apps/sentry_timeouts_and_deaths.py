import asyncio
import os
import time

from actors import App, RetryPolicy
from tests.telemetry.sdks import set_up_sentry, set_up_tracing

app = App(os.environ["APP_NAME"])


app.on_start(set_up_sentry)
app.on_start(set_up_tracing)
once = RetryPolicy(attempts=1)


@app.task(retry=once, timeout="0.3s")
def slow():
    time.sleep(60)


@app.task(retry=once, timeout="0.3s")
async def slow_async():
    await asyncio.sleep(60)


@app.task(retry=RetryPolicy(attempts=2, first=0))
def dies():
    os._exit(3)


@app.loop(every="1h", retry=RetryPolicy(attempts=2, first=0))
def failing_loop():
    raise KeyError("gone")


@app.loop(every="1h", retry=once)
def dying_loop():
    os._exit(3)
