import asyncio
import os

from actors import App, RetryPolicy
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@app.task(group="both")
def plain(): ...


@app.task(group="both", timeout="300ms", retry=RetryPolicy(attempts=1))
async def job():
    try:
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.5)
        mark("cleaned")
