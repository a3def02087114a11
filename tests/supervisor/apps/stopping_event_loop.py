import asyncio
import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

app.task(name="plain", group="both")(lambda: None)


@app.task(group="both", retry=RetryPolicy(attempts=1))
async def stopper():
    asyncio.get_running_loop().stop()
    mark("ran")
