"""Runs a Celery app as it is. Celery's own code decides what a task does; its transport, worker and beat are ours."""

from collections.abc import Iterable, Mapping
from typing import Any

from actors.app import App
from actors.errors import UsageError

try:
    import celery
except ModuleNotFoundError:
    raise UsageError("actors.celery needs Celery 5.3 or later. Run `pip install celery`.") from None

from actors.celery.adoption import Adoption

__all__ = ["adopt"]


def adopt(
    celery_app: Any,
    app: App,
    *,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    beat: bool = True,
    send: bool = True,
    exclude: str | Iterable[str] = (),
) -> None:
    """Makes each of a Celery app's tasks a job of `app`, and each entry of its `beat_schedule` a loop.

    Call it in every process that sends tasks. It imports none of them, so it can follow `Celery(...)` directly.

    `options` gives our options to tasks, by name or by a pattern such as "shop.mail.*". With `beat=False`, the schedule
    is left to `celery beat`. With `send=False`, this process goes on sending to Celery's broker. `exclude` names tasks
    that stay with Celery's broker and workers.
    """
    if celery.VERSION[:2] < (5, 3):
        raise UsageError(f"adopt() needs Celery 5.3 or later, and this is {celery.__version__}. Upgrade it.")
    if not isinstance(celery_app, celery.Celery) or not isinstance(app, App):
        raise UsageError("adopt() takes the Celery app and then ours, as in adopt(celery_app, App('shop')).")
    if app.adoption:
        raise UsageError(f"{app!r} has adopted a Celery app already. Give each Celery app an App of its own.")
    app.adoption = Adoption(celery_app, app, options, exclude, beat=beat, send=send)
