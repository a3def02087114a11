import contextlib
import os
import time
from datetime import datetime

from django.contrib.auth.models import User
from django.db import transaction
from django.tasks import signals, task

from actors import RetryPolicy, current
from actors.django import options
from tests.lab.probe import mark
from tests.lab.waiting import until

QUICK = RetryPolicy(attempts=2, first=0)


@task
def echo(first: int, /, second=2, *rest, flag=False, **others):
    return first, second, rest, flag, others


@task(takes_context=True)
@options(retry=QUICK)
async def flaky(context, fail):
    if context.attempt <= fail:
        raise User.DoesNotExist(f"attempt {context.attempt}")
    result = context.task_result
    return [result.id, result.status, len(result.errors), await User.objects.acount()]


@task
@options(retry=QUICK, timeout="200ms")
def broken(how):
    return {"exit": lambda: os._exit(3), "hang": lambda: time.sleep(60), "not json": datetime.now}[how]()


@task
@options(retry=QUICK)
def stepwise(is_atomic):
    """It fails more often than it has attempts, but after a new step each time."""
    for name in "abc":
        done = []
        with transaction.atomic() if is_atomic else contextlib.nullcontext():
            current().step(name, done.append, name)
        if done:
            raise OSError
    return current().receive("answer", int)


for name in ("enqueued", "started", "finished"):

    def receive(sender, task_result, name=name, **_):
        assert sender is type(task_result.task.get_backend())
        mark("signal", result=task_result.id, said=f"{name} {task_result.status}")

    getattr(signals, f"task_{name}").connect(receive, weak=False)


def ended(result):
    until(lambda: result.refresh() or result.is_finished)
    return result
