"""Runs: those that have ended, those under way, the tracked ones, and all that is known of one."""

import functools
import time
from collections import defaultdict
from datetime import datetime
from typing import Any

import msgspec
from flask import Blueprint, Response, request
from flask.typing import ResponseReturnValue

from actors.errors import UsageError
from supervisor.admin.admin import Admin
from supervisor.admin.errors import NotFound
from supervisor.admin.filters import signal_value
from supervisor.admin.history import OUTCOMES, HistoryEntry
from supervisor.admin.pages import Changed, Page
from supervisor.admin.runs.rows import STATES
from supervisor.admin.runs.steps import describe_signal
from supervisor.text import past, plural
from supervisor.web import actions, responses
from supervisor.web.context import Result, context
from supervisor.web.pages import forms

routes = Blueprint("runs", __name__, url_prefix="/runs")
_ATTEMPTS = 100
_WAITING_SHOWN = 10


def _search() -> tuple[list[str] | None, str | None]:
    """Splits the search field into conditions on arguments, and a run's id."""
    words = forms.words("q")
    ids = [word for word in words if "=" not in word]
    if len(ids) > 1:
        raise UsageError('Search for one id, or for arguments, as in: order_id=4711 name="Ada Lovelace"')
    return [word for word in words if "=" in word] or None, ids[0] if ids else None


def _history_until(admin: Admin, until: datetime | None, **filters: Any) -> Page[HistoryEntry]:
    """A link has a time and not an age, so that it shows the same runs to whoever opens it later."""
    return admin.history(older_than=max(0, time.time() - until.timestamp()) if until else None, **filters)


@routes.get("")
def history() -> Response:
    shared = context()
    admin = shared.admin
    where, id = _search()
    job = forms.field("job")
    filters = {name: forms.field(name) for name in ("outcome", "newer_than", "after")}
    until = forms.moment("until")
    found = shared.store.ask(_history_until, admin, until, job=job, where=where, id=id, **filters)
    # Someone who asks after an order also wants its run that has not ended, which history does not have yet.
    unfinished = tracked = None
    if where and responses.has_store():
        unfinished = shared.store.ask(admin.runs.find, where=where, state="running,waiting", count=_WAITING_SHOWN)
    elif id and responses.has_store():
        tracked = shared.store.ask(admin.runs.get, id)
    return responses.page(
        "history.html",
        "history",
        history=found,
        unfinished=unfinished,
        tracked=tracked,
        until=until,
        outcomes=("failed", *OUTCOMES),
    )


@routes.get("/running")
def running() -> Response:
    shared = context()
    job = forms.field("job")
    return responses.page(
        "running.html",
        "running",
        running=shared.broker.ask(shared.admin.running, stack=True),
        job=job and shared.broker.ask(shared.admin.job, job).get().name,
    )


@routes.get("/tracked")
def tracked() -> Response:
    shared = context()
    where, id = _search()
    if id:
        raise UsageError(f"Search for arguments here, as in order_id={id:.60}. The search in History also takes an id.")
    job, state, after = map(forms.field, ("job", "state", "after"))
    found = None
    if responses.has_store():
        found = shared.store.ask(shared.admin.runs.find, where=where, job=job, state=state, after=after)
    return responses.page("tracked.html", "runs", runs=found, states=STATES)


@routes.get("/id/<name:id>")
def run(id: str) -> Response:
    shared = context()
    admin = shared.admin
    job = forms.field("job")
    asked = (
        shared.store.ask(admin.runs.get, id, job=job),
        shared.store.ask(admin.history, id=id, job=job, count=_ATTEMPTS),
        shared.broker.ask(admin.running, stack=True),
    )
    row, history, running = asked[0].part(), asked[1].part(), asked[2].part()
    id = row.value.id if row.value else id
    attempts = [entry for entry in (history.value.items if history.value else ()) if entry.id == id]
    runs = running.value.runs if running.value else []
    under_way = [each for each in runs if each.id == id and job in (None, each.job)]
    if not (row.value or attempts or under_way):
        raise history.error or NotFound(
            f"Nothing is known of a run {id!r:.60}. It may be too old, or be a plain task that has not started yet."
        )
    errors = [part.error for part in (row, history) if part.error and responses.status_of(part.error) == 503]
    first = row.value or (under_way[0] if under_way else attempts[0])
    return responses.page(
        "run.html", id=id, job=first.job, run=row.value, attempts=attempts, under_way=under_way, outages=errors[:1]
    )


@routes.post("/<any(cancel, retry):verb>")
def change(verb: str) -> ResponseReturnValue:
    """Acts on the runs in the fields `run`. Each is a JSON list of a job and an id, since an event has several runs."""
    ids = defaultdict[str, list[str]](list)
    for text in request.form.getlist("run"):
        try:
            job, id = msgspec.json.decode(text, type=tuple[str, str])
        except msgspec.DecodeError:
            raise UsageError(f'run={text!r:.60} must be a job and an id, as in ["export", "3ce2679f"].') from None
        ids[job].append(id)
    if not (count := sum(map(len, ids.values()))):
        return actions.tell(Result(f"Nothing was {past(verb)}. Choose some runs.", False))
    if verb == "cancel" and not actions.is_confirmed():
        details = ["A run that waits will not start, and one that is under way is asked to stop."]
        button = "Cancel it" if count == 1 else "Cancel them"
        return actions.ask_first(f"Cancel {plural(count, 'run')}?", button, details)
    act = getattr(context().admin.runs, verb)
    if verb == "retry" and forms.field("afresh"):
        if not actions.is_confirmed():
            details = ["The steps, cursors and signals that were recorded are deleted, so each step runs again."]
            return actions.ask_first(f"Start {plural(count, 'run')} afresh?", "Retry afresh", details)
        act = functools.partial(act, afresh=True)

    def change_all() -> Result:
        total = Changed()
        for job, some in ids.items():
            changed = act(some, job=job)
            total.done += changed.done
            total.left += changed.left
            total.stopping += changed.stopping
            total.notes += changed.notes
        return actions.counted(total, verb, "run")

    return actions.act(f"{verb} the runs {', '.join(id for some in ids.values() for id in some)}", change_all)


@routes.post("/signal")
def signal() -> ResponseReturnValue:
    runs = context().admin.runs
    id = request.form["id"]
    name = request.form["name"].strip()
    job = forms.field("job")
    text = forms.field("value") or "null"

    def change() -> Result:
        is_new = runs.signal(id, name, signal_value(text), job=job)
        return Result(describe_signal(name, is_new=is_new), is_new)

    return actions.act(f"send the signal {name!r} to the run {id}", change)
