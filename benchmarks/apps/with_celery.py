import itertools
import time

import probe
from celery import Celery
from probe import OPTIONS

app = Celery("with_celery", broker=probe.URL)
app.conf.update(task_default_queue=probe.QUEUE, task_acks_late=True, **OPTIONS.get("settings", {}))
if "period" in OPTIONS:
    app.conf.beat_schedule = {"tick": {"task": "job", "schedule": OPTIONS["period"], "args": ["tick"]}}


@app.task(name="job")
def job(order):
    if OPTIONS.get("waits"):
        time.sleep(0.01)
    probe.handle(order)


if "tasks" in OPTIONS:
    import shop  # noqa: F401
jobs = [job, *(app.task(name=f"job{number}")(probe.handle) for number in probe.MORE_TASKS)]


def main():
    turns = itertools.cycle(jobs)
    probe.main(lambda orders: [next(turns).delay(order) for order in orders])


if __name__ == "__main__":
    main()
