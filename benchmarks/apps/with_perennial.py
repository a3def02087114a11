import itertools

import probe
from probe import OPTIONS

from actors import App

app = App(probe.QUEUE, broker=probe.URL)
options = {"name": "job"}
if "tasks" in OPTIONS:
    import shop  # noqa: F401
else:
    options["processes"] = OPTIONS["workers"]

if OPTIONS.get("headers"):
    app.on_send(lambda: {"traceparent": f"00-{'5' * 32}-{'7' * 16}-01"})

if OPTIONS.get("waits"):
    import asyncio

    @app.task(concurrency=1000, **options)
    async def job(order: float | str):
        await asyncio.sleep(0.01)
        probe.handle(order)
else:

    @app.task(**options)
    def job(order: float | str):
        probe.handle(order)


jobs = [job, *(app.task(name=f"job{number}")(probe.handle) for number in probe.MORE_TASKS)]
if "period" in OPTIONS:
    app.loop(every=OPTIONS["period"], name="tick")(lambda: probe.perform("tick"))

if __name__ == "__main__":
    if OPTIONS.get("many"):
        probe.main(lambda orders: job.send_many({"order": order} for order in orders))
    else:
        turns = itertools.cycle(jobs)
        probe.main(lambda orders: [next(turns).send(order) for order in orders])
