"""Turns what Celery would publish into our send, and finds the runs of Celery's ids."""

import os
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from celery.utils.time import maybe_make_aware
from kombu.exceptions import OperationalError

from actors import client
from actors.app import App
from actors.arguments import Payload
from actors.celery import messages
from actors.celery.messages import Call
from actors.errors import BrokerUnavailable, StoreUnavailable
from actors.jobs import Task
from actors.sending import Send, SendOptions, When
from actors.store.status import RunStatus

_LONGEST_ID = 200
_KEPT = ("routing_key", "priority", "reply_to", "app_id", "user_id", "message_id", "type")  # what a task can read


class Producer:
    """Stands in for kombu's producer, which Celery gives each message to once it has routed it and sent its signals."""

    def __init__(self, deliver: Callable[[Call, str], None]) -> None:
        """`deliver` takes the call and the name of its serializer."""
        self._deliver = deliver

    def publish(self, body: Any, *, headers: dict[str, Any], serializer: str, **properties: Any) -> None:
        args, kwargs, canvas = body
        delivery = {name: properties[name] for name in _KEPT if properties.get(name) is not None}
        delivery["exchange"] = getattr(properties["exchange"], "name", properties["exchange"])
        self._deliver(Call(args, kwargs, headers, canvas, delivery), serializer)


def time_of(header: str | datetime, celery_app: Any) -> datetime:
    """Reads Celery's `eta` or `expires`."""
    moment: datetime = maybe_make_aware(
        datetime.fromisoformat(header) if isinstance(header, str) else header, celery_app.timezone
    )
    return moment


def wait_until(eta: str, celery_app: Any) -> float:
    """Turns `eta` back into a countdown, which also means the same on a sandbox's clock."""
    return max(0, time_of(eta, celery_app).timestamp() - time.time())


def _prefix_for(task_id: object) -> str:
    """How the ids of a Celery task's runs begin. Each adds a random ending, since Celery can send one id many times."""
    return f"{task_id!s:.{_LONGEST_ID}}."


def send(job: Task[Any, Any], call: Call, serializer: str, celery_app: Any) -> None:
    """Sends the call to the job. Its `expires` is left to the run, which must tell Celery's result backend of it."""
    eta = call.headers.get("eta")
    time_limit, _ = call.headers.get("timelimit") or (None, None)
    options = SendOptions(
        later=When.read(wait_until(eta, celery_app), "eta", least=0) if eta else None,
        expires=SendOptions.of(job).expires,
        headers={messages.TIME_LIMIT: str(time_limit)} if time_limit and _is_the_calls_own(job, time_limit) else None,
    )
    body = messages.encode(call.by_name(getattr(job, "positional", ())), serializer)
    sending = Send(job.app, job.route, job, [Payload(body)], options)
    sending.ids = [_prefix_for(call.headers["id"]) + os.urandom(4).hex()]
    try:
        sending.perform()
    except (BrokerUnavailable, StoreUnavailable) as error:
        raise OperationalError(str(error)) from error  # the error that Celery's callers expect


def _is_the_calls_own(job: Task[Any, Any], time_limit: float) -> bool:
    """Celery sends the task's own limit too. That one is the job's timeout already, unless an option overrides it."""
    return hasattr(job, "task") and time_limit != job.task.time_limit


def runs_of(app: App, task_id: str) -> list[RunStatus[str]]:
    """The tracked runs that were sent with this id of Celery's."""
    prefix = _prefix_for(task_id)
    found = app.destination.store(app).use(lambda db: client.runs.named(db, prefix, by_prefix=True))
    return [run for run in found if "." not in run.id.removeprefix(prefix)]  # another task's id may begin with this one
