from typing import assert_type

from actors import App, Limit, RunStatus

app = App("shop")


@app.task(track=True)
def plain(account: int) -> str:
    return ""


@app.task(limit=Limit("partner", running=1))
async def awaited(account: int) -> list[int]:
    return []


async def view(id: str) -> None:
    assert_type(plain.wait(id, timeout="1s"), str)
    assert_type(await plain.wait_async(id), str)
    assert_type(plain.status(id).result, str | None)
    assert_type(await plain.status_async(id), RunStatus[str])
    assert_type(awaited.wait(id), list[int])
    assert_type(await awaited.wait_async(id), list[int])
    assert_type(awaited.status(id).result, list[int] | None)
    assert_type(await awaited.status_async(id), RunStatus[list[int]])
    plain.after([id]).within(object()).send("seven")  # type: ignore[arg-type]
