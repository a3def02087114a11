"""Runs one message through Celery's own tracer, and turns its ending into our outcome."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Literal

from celery import signals, states
from celery.app import trace
from celery.app.task import Context
from celery.exceptions import Reject, SoftTimeLimitExceeded, TimeLimitExceeded, WorkerLostError
from celery.utils.imports import symbol_by_name
from celery.utils.serialization import get_pickled_exception

from actors.celery import messages
from actors.celery.jobs import AdoptedTask
from actors.celery.messages import Call
from actors.celery.sending import time_of, wait_until
from actors.durations import show
from actors.process.calling import describe
from actors.process.interrupter import Interrupter
from actors.retry import Outcome
from actors.run import Concluded, Interrupt, current_managed

HOSTNAME = f"perennial@{socket.gethostname()}"
_SHORTEST_WAIT = 0.001
_DELIVERY_INFO = ("exchange", "routing_key", "priority", "redelivered")
# The headers in which any retry may differ from its first message. Sentry and OpenTelemetry add theirs at each send.
_CHANGED_BY_A_RETRY = (
    *("eta", "retries", "origin", "argsrepr", "kwargsrepr", "parent_id", "root_id", "ignore_result"),
    *("sentry-", "baggage", "headers", "traceparent", "tracestate"),
)

CURRENT: ContextVar["Attempt | None"] = ContextVar("celery attempt", default=None)


def request_of(call: Call) -> dict[str, Any]:
    """The fields of `self.request`, as Celery's worker gives them."""
    id = call.headers["id"]
    return {
        **call.headers,
        **call.canvas,
        "correlation_id": id,
        "reply_to": call.delivery.get("reply_to"),
        "properties": {"correlation_id": id, **call.delivery},
        "delivery_info": {name: call.delivery.get(name) for name in _DELIVERY_INFO},
        "args": call.args,
        "kwargs": call.kwargs,
        "hostname": HOSTNAME,
        "is_eager": False,
    }


class Attempt:
    """One run of an adopted task."""

    def __init__(self, job: AdoptedTask, arguments: dict[str, Any], send: Callable[[Call, str], None]) -> None:
        self._job = job
        self._task = job.task
        self._send = send
        self._run = current_managed()
        self._call = Call.read(arguments, job.task.name, self._run.id)
        self._call.headers["retries"] += self._run.attempt - 1
        is_first_attempt = self._run.attempt == 1 and not self._run.is_replayed  # to Celery, a retry is a new message
        self._call.delivery["redelivered"] = is_first_attempt and self._run.may_be_repeat
        self._retry: tuple[Call, str] | None = None

    def is_retried_by(self, call: Call) -> bool:
        """Whether this is the message that `self.retry` sends for this run."""
        ours = self._call.headers
        is_same_task = (call.headers["task"], call.headers["id"]) == (ours["task"], ours["id"])
        return is_same_task and call.headers["retries"] == ours["retries"] + 1 and self._retry is None

    def keep_retry(self, call: Call, serializer: str) -> None:
        """Holds the retry's message back until the task has ended, when it can usually become our own retry.

        The run then keeps its id, its keys and its place in an order. Nor is the retry lost with a transaction that the
        `Retry` exception rolls back.
        """
        messages.encode(call.by_name(()), serializer)  # Celery expects an encoding error at this point
        self._retry = call, serializer

    def perform(self) -> None:
        if signals.task_received.receivers:
            signals.task_received.send(sender=None, request=self._as_workers_request())
        self._refuse_if_expired()
        try:
            ending = self._trace()
        except Interrupt as error:
            self._tell_of_interrupt(error)
            raise
        except Reject as error:  # from one of the task's hooks
            ending = trace.TraceInfo(states.REJECTED, error)
        state = ending.state if ending else states.SUCCESS
        if self._retry:
            self._retry_later(*self._retry, ending.retval if state == states.RETRY else None)
        if state == states.REJECTED:
            self._reject(ending.retval)
        if state == states.FAILURE:
            raise ending.retval

    def _trace(self) -> Any:
        call = self._call
        _, soft_limit = call.headers["timelimit"] or (None, None)
        token = CURRENT.set(self)
        try:
            with _soft_limit(limit) if (limit := soft_limit or self._task.soft_time_limit) else _NO_LIMIT:
                task = self._task
                id = call.headers["id"]
                return trace.trace_task(
                    task, id, call.args, call.kwargs, request_of(call), app=task.app, hostname=HOSTNAME
                ).info
        finally:
            CURRENT.reset(token)

    def _refuse_if_expired(self) -> None:
        expires = self._call.headers["expires"]
        if not expires or self._run.is_replayed:
            return
        if time_of(expires, self._task.app).timestamp() < self._job.app.destination.now():
            announce_revoked(self._task, self._call, "expired")
            raise Concluded(Outcome("expired", f"it was not started, since it expired at {expires}"))

    def _tell_of_interrupt(self, error: Interrupt) -> None:
        """Tells Celery of a cancel, or of the hard time limit. Like Celery, it does not retry the task after that."""
        if self._run.cancelled:
            announce_revoked(self._task, self._call, "terminated")
            return
        limit = self._job.timeout_for(self._run.headers)
        self._as_workers_request().on_timeout(False, limit)
        if not self._job.retry.on:  # unless the task was given a `retry=` of ours
            text = f"TimeLimitExceeded: timed out after {show(limit or 0)}"
            raise Concluded(Outcome("rejected", text, describe(error, self._run.mask)[1])) from error

    def _reject(self, error: Any) -> None:
        if error.requeue and self._task.acks_late:
            raise Concluded(Outcome("interrupted", "it raised Reject(requeue=True)"))
        record_failure(self._task, self._call, error)
        raise error

    def _retry_later(self, call: Call, serializer: str, raised: Any) -> None:
        """Ends the run as our own retry. One with other arguments or options, or with no `Retry` raised, is sent."""
        first = Call.read(self._job.signature.decode(self._run.body), self._task.name, self._run.id)
        again = Call.read(self._job.signature.decode(messages.encode(call.by_name(()), serializer)), "", "")
        if raised is None or _essence(first) != _essence(again):
            self._send(call, serializer)
            return
        eta = call.headers["eta"]
        wait = wait_until(eta, self._task.app) if eta else 0
        summary, traceback = describe(get_pickled_exception(raised.exc) if raised.exc else raised, self._run.mask)
        raise Concluded(Outcome("failed", summary, traceback, wait=max(wait, _SHORTEST_WAIT))) from raised

    def _as_workers_request(self) -> Any:
        """The object by which Celery's worker would know this message."""
        call = self._call
        request = request_of(call)
        body = call.args, call.kwargs, call.canvas
        message = SimpleNamespace(
            headers=call.headers, body=body, delivery_info=request["delivery_info"], properties=request["properties"]
        )
        task = self._task
        return symbol_by_name(task.Request)(message, app=task.app, task=task, hostname=HOSTNAME, decoded=True)


def _essence(call: Call) -> object:
    """What must be the same in a retry, for the first message to stand in for it."""
    headers = {name: value for name, value in call.headers.items() if not name.startswith(_CHANGED_BY_A_RETRY)}
    return call.args, call.kwargs, call.canvas, {name: value for name, value in headers.items() if value}


_NO_LIMIT = contextlib.nullcontext()


@contextlib.contextmanager
def _soft_limit(limit: float) -> Iterator[None]:
    """Raises `SoftTimeLimitExceeded` in this thread if the block takes longer than `limit` seconds."""
    interrupter = Interrupter(SoftTimeLimitExceeded)
    interrupter.attach()
    timer = threading.Timer(limit, interrupter.interrupt, [interrupter.token])
    timer.daemon = True
    try:
        with interrupter:
            timer.start()
            yield
    finally:
        timer.cancel()


def _stores_errors(task: Any, request: Any) -> bool:
    ignores_result = vars(request).get("ignore_result")
    return not (task.ignore_result if ignores_result is None else ignores_result) or task.store_errors_even_if_ignored


def announce_revoked(task: Any, call: Call, reason: Literal["revoked", "terminated", "expired"]) -> None:
    """Tells the result backend, the call's chord and `task_revoked`."""
    request = Context(request_of(call))
    task.backend.mark_as_revoked(request.id, reason, request=request, store_result=_stores_errors(task, request))
    signals.task_revoked.send(
        task, request=request, terminated=reason == "terminated", signum=None, expired=reason == "expired"
    )


def record_failure(task: Any, call: Call, error: Exception) -> None:
    """Tells the result backend, the error callbacks and `task_failure` of a failure that the tracer has not seen."""
    request = Context(request_of(call))
    task.backend.mark_as_failure(request.id, error, request=request, store_result=_stores_errors(task, request))
    signals.task_failure.send(
        task, task_id=request.id, exception=error, args=call.args, kwargs=call.kwargs, traceback=None, einfo=None
    )


def record_death(job: AdoptedTask, body: bytes, id: str, cause: str) -> None:
    """Records that a run has killed its actor, or was killed with it, and will not be tried again."""
    call = Call.read(job.signature.decode(body), job.task.name, id)
    record_failure(job.task, call, (TimeLimitExceeded if cause.startswith("timed out") else WorkerLostError)(cause))
