import asyncio
import os

from actors import App, Reject
from tests.lab.probe import is_open, mark

app = App(os.environ["APP_NAME"])


@app.task(once_per=lambda email: email.lower(), concurrency=2)
async def welcome(email: str):
    mark("start", email=email)
    while not is_open("go"):
        await asyncio.sleep(0.02)
    if email.isupper():
        raise Reject("shouting")
    mark("end", email=email)
