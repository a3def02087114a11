"""One job's page, and the orders that a job takes."""

from flask import Blueprint, Response
from flask.typing import ResponseReturnValue

from actors.errors import UsageError
from supervisor.admin.errors import NotFound, UnknownApp
from supervisor.admin.purge import Purged
from supervisor.text import plural
from supervisor.web import actions, responses
from supervisor.web.context import Result, context
from supervisor.web.pages import forms

routes = Blueprint("jobs", __name__)
_LISTED = 15
_SLOTS = 40


@routes.get("/jobs/<name:name>")
def page(name: str) -> Response:
    shared = context()
    admin = shared.admin
    try:
        spec = shared.broker.ask(admin.job, name).get()
    except UnknownApp:
        raise
    except UsageError as error:
        raise NotFound(str(error)) from None
    period = forms.period()
    is_loop = spec.kind == "loop"
    return responses.page(
        "job.html",
        spec=spec,
        status=shared.broker.ask(admin.status),
        running=shared.broker.ask(admin.running),
        activity=shared.store.ask(admin.activity, spec.name, period=period, buckets=forms.PERIODS[period]),
        history=shared.store.ask(admin.history, job=spec.name, count=_SLOTS if is_loop else _LISTED),
        coming=shared.broker.ask(admin.coming_slots, spec.name) if is_loop else None,
        # With no store, finding the groups would read the whole queue of letters at each refresh.
        groups=shared.store.ask(admin.letters.groups, job=spec.name) if responses.has_store() else None,
        period=period,
        listed=_LISTED,
    )


@routes.post("/jobs/<name:name>/<any(pause, resume, trigger):order>")
def order(name: str, order: str) -> ResponseReturnValue:
    give = getattr(context().admin, order)

    def change() -> Result:
        result = give(name)
        return Result(result.text, result.done)

    return actions.act(f"{order} {name}", change)


@routes.post("/jobs/<name:name>/purge")
def purge(name: str) -> ResponseReturnValue:
    shared = context()
    admin = shared.admin
    if not actions.is_confirmed():
        found = actions.look(lambda: admin.purge(name, dry_run=True))
        if not _total(found):
            return actions.tell(Result(f"Nothing waits for {found.job}, so nothing was dropped.", False))
        details = [f"That is {_parts(found)}, and whatever is sent before you confirm. It cannot be undone."]
        details += ["What its actors have fetched ahead still runs, unless you pause it first."] * found.has_consumers
        return actions.ask_first(f"Drop all that waits for {found.job}?", "Purge", [*details, *found.notes])

    def change() -> Result:
        purged = admin.purge(name)
        return Result(" ".join([f"Dropped {_parts(purged)} of {purged.job}.", *purged.notes]), bool(_total(purged)))

    return actions.act(f"purge {name}", change)


def _total(purged: Purged) -> int:
    return purged.messages + purged.outbox + purged.runs


def _parts(purged: Purged) -> str:
    counts = {"waiting message": purged.messages + purged.outbox, "waiting run": purged.runs}
    return " and ".join(plural(count, noun) for noun, count in counts.items() if count) or "nothing"
