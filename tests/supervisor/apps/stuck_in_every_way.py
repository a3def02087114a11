import asyncio
import ctypes
import os

from actors import App
from tests.lab.probe import gate, is_open, mark

app = App(os.environ["APP_NAME"])


def call_the_bank():
    mark("start")
    gate("bank")
    mark("end")


async def poll_the_bank():
    mark("start")
    while not is_open("bank"):
        await asyncio.sleep(0.05)
    mark("end")


@app.loop(every="1h")
def nightly():
    call_the_bank()


@app.task(secret="card", timeout="10m")
def charge(order_id: int, card: str, password: str):
    call_the_bank()


@app.task(concurrency=3, group="mixed")
def threaded(way: str):
    if way == "left":
        call_the_bank()  # left
    else:
        call_the_bank()  # right


@app.task(group="mixed")
async def beside_threads():
    await poll_the_bank()


@app.task(concurrency=2)
async def awaiting(blocks: bool):
    if blocks:
        call_the_bank()
    else:
        await poll_the_bank()


@app.task
def holding_the_gil():
    """The C library's `read` waits for the test, and `PyDLL` keeps the GIL meanwhile."""
    descriptor = os.open("fifo", os.O_RDWR)
    mark("start")
    ctypes.PyDLL(None).read(descriptor, ctypes.create_string_buffer(1), 1)
    mark("end")
