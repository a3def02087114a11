"""Reads Celery's settings as our options, and lists those that have no counterpart."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from celery import signals
from celery._state import _get_active_apps
from celery.app.task import Task
from celery.utils.time import rate

from actors.celery.jobs import job_name
from actors.celery.messages import is_pickle, refuse_pickle
from actors.errors import UsageError
from actors.options import Limit
from actors.retry import RetryPolicy

_ATTEMPTS_WITH_ACKS_LATE = 5
_MOST_NAMED = 3
_NO_PRIORITIES = "there are no priorities. Route urgent tasks to another queue, which has its own actors"

# What to say of each setting that is not carried over, if it is set.
_NOT_CARRIED = {
    "task_queue_max_priority": _NO_PRIORITIES,
    "task_send_sent_event": "no events are sent, so Flower sees nothing. Use `status`, `history` or the web view",
    "worker_send_task_events": "no events are sent, so Flower sees nothing. Use `status`, `history` or the web view",
    "task_compression": "messages are not compressed. Their limit is 8 MiB",
    "worker_max_tasks_per_child": "actors are not replaced after a count. Set worker_max_memory_per_child",
    "worker_state_db": "nothing is kept there. The revoke of a task with track=True is kept in the store",
    "worker_direct": "a task cannot be sent to one host. Use `--only` to choose which hosts run it",
    "worker_deduplicate_successful_tasks": "the result backend is not asked. Use the option once_per=",
    "beat_cron_starting_deadline": "after downtime, the latest missed slot runs however late. See missed= for loops",
}
_SIGNALS_NOT_SENT = (
    *("worker_shutdown", "worker_shutting_down", "worker_before_create_process", "heartbeat_sent"),
    *("task_rejected", "task_unknown", "beat_init"),
)


def check_app(conf: Any) -> None:
    """Raises `UsageError` for a setting that cannot work."""
    for setting in "task_serializer", "result_serializer":
        refuse_pickle(conf[setting], f"Celery's {setting}")
    if conf.task_protocol != 2:
        raise UsageError("Celery's task_protocol is not 2, and only that version is read. Remove the setting.")


def group_options(conf: Any, queue: str) -> dict[str, Any]:
    """The options that make a group of actors work like one Celery worker for this queue."""
    cores = min(os.cpu_count() or 1, 256)
    given = int(conf.worker_concurrency) if str(conf.worker_concurrency).isdigit() else 0
    options: dict[str, Any] = {"group": job_name(queue)}
    if _pool_of(conf) in ("thread", "gevent", "eventlet"):
        options |= {"processes": 1, "concurrency": given or cores}
    else:
        options["processes"] = 1 if _pool_of(conf) == "solo" else (1, given or cores)
    if conf.worker_max_memory_per_child:
        options["memory"] = int(conf.worker_max_memory_per_child) * 1024
    return options


def _pool_of(conf: Any) -> str:
    return next((kind for kind in ("thread", "gevent", "eventlet", "solo") if kind in str(conf.worker_pool)), "prefork")


def queue_of(celery_app: Any, name: str) -> str:
    """The queue that Celery routes the task of this name to, if its call names none."""
    task = celery_app.tasks.get(name)
    try:
        route = celery_app.amqp.router.route({"queue": getattr(task, "queue", None)}, name, (), {}, task)
        return str(route["queue"].name)
    except Exception:  # a router function may need the call's arguments, and a route need not name a queue
        return str(celery_app.conf.task_default_queue)


def ignored_options(given: Mapping[str, Any], own_queue: str) -> dict[str, str]:
    """Describes each option of one call that has no effect here, by its name. `own_queue` is the task's."""
    found = {}
    queue = getattr(given.get("queue"), "name", given.get("queue"))
    if queue and queue != own_queue:
        found["queue"] = (
            f"queue={queue!r:.60}, which is ignored: all calls of a task run in one group, here {own_queue!r:.60}."
            " Declare a second task for the other queue."
        )
    if priority := given.get("priority"):
        found["priority"] = f"priority={priority!r:.60}, which is ignored: {_NO_PRIORITIES}."
    return found


def task_options(task: Any) -> dict[str, Any]:
    """The options that a task's own attributes amount to."""
    refuse_pickle(task.serializer, "its serializer")
    outlasts_a_death = task.acks_late or getattr(task, "retry_on_worker_lost", False)
    options: dict[str, Any] = {
        "name": job_name(task.name),
        "timeout": task.time_limit or None,
        # `on=()` leaves every exception to Celery. The attempts are only for runs that end with their actor's death.
        "retry": RetryPolicy(attempts=_ATTEMPTS_WITH_ACKS_LATE if outlasts_a_death else 1, on=()),
    }
    if per_second := _rate_of(task):
        options["limit"] = Limit(options["name"], rate=f"1/{1 / per_second:.6f}s")
    return options


def _rate_of(task: Any) -> float:
    try:
        return 0 if task.app.conf.worker_disable_rate_limits else float(rate(task.rate_limit))
    except (KeyError, ValueError):
        raise UsageError(f"{task.name} has rate_limit={task.rate_limit!r:.60}. Write it as '10/m'.") from None


def warnings_for(celery_app: Any, tasks: list[Any]) -> Iterator[str]:
    """Describes what the app uses that is not carried over, or that means something else here."""
    conf = celery_app.conf
    for setting, consequence in _NOT_CARRIED.items():
        if conf.get(setting):
            yield f"Celery's {setting} is set, but {consequence}."
    if conf.worker_max_memory_per_child:
        yield "An actor at 1.5 times Celery's worker_max_memory_per_child is killed, even during a task."
    if (pool := _pool_of(conf)) in ("gevent", "eventlet"):
        yield f"Celery's worker_pool is {pool}, but tasks run on threads, as many as worker_concurrency."
    if any(map(is_pickle, conf.accept_content or ())):
        yield "Celery's accept_content has pickle, but a pickled message is refused."
    if any(celery_app.steps.values()):
        yield "Celery's bootsteps are not run. Use @app.on_start and @app.on_stop."
    if any(type(queue).__name__ == "Broadcast" for queue in conf.task_queues or ()):
        yield "A task for a Broadcast queue runs once, and not on every host."
    if unsent := [name for name in _SIGNALS_NOT_SENT if _has_receivers(name)]:
        yield f"These signals of Celery have receivers, but are never sent: {', '.join(unsent)}."
    # Celery makes an app named "default" for code that asks for the current app too early.
    for name in sorted({str(each.main) for each in _get_active_apps() if each is not celery_app} - {"default"}):
        yield f"There is another Celery app, {name!r}, which is not adopted. What it sends goes to Celery's broker."
    yield from _about_tasks(conf, tasks)


def _has_receivers(name: str) -> bool:
    return bool(getattr(getattr(signals, name, None), "receivers", None))


def _about_tasks(conf: Any, tasks: list[Any]) -> Iterator[str]:
    found = {
        "have a priority, which is ignored": [each for each in tasks if each.priority is not None],
        "have a rate_limit, which now counts over all hosts and needs a store": list(filter(_rate_of, tasks)),
        "have their own Request or Strategy, of which only Request.on_timeout is called": [
            each for each in tasks if (each.Request, each.Strategy) != (Task.Request, Task.Strategy)
        ],
        "are not acknowledged after a failure or a timeout in Celery, but here become dead letters": [
            each for each in tasks if each.acks_late and each.acks_on_failure_or_timeout is False
        ],
    }
    for what, some in found.items():
        if some:
            names = sorted((each.name for each in some), key=lambda name: (name.startswith("celery."), name))
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield f"These tasks {what}: {', '.join(names[:_MOST_NAMED])}{more}."
    routers = conf.task_routes if isinstance(conf.task_routes, list | tuple) else [conf.task_routes or {}]
    if not all(isinstance(each, dict | list | tuple) for each in routers):
        yield "Celery's task_routes has a function. It is asked once for each task, without the arguments."
