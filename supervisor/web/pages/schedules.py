"""Stored schedules."""

from flask import Blueprint, Response, request
from flask.typing import ResponseReturnValue

from supervisor.admin.schedules import STATES
from supervisor.web import actions, responses
from supervisor.web.context import context
from supervisor.web.pages import forms

routes = Blueprint("schedules", __name__, url_prefix="/schedules")


@routes.get("")
def page() -> Response:
    shared = context()
    job, scope, state, name, after = map(forms.field, ("job", "scope", "state", "name", "after"))
    found = None
    if responses.has_store():
        found = shared.store.ask(shared.admin.schedules.find, job=job, scope=scope, state=state, name=name, after=after)
    return responses.page("schedules.html", "schedules", schedules=found, states=STATES)


@routes.post("/<any(pause, resume, trigger, remove):verb>")
def change(verb: str) -> ResponseReturnValue:
    job = request.form["job"]
    name = request.form["name"]
    scope = request.form.get("scope")
    which = f"the schedule {name!r} of {job}" + (f" in {scope!r}" if scope else "")
    if verb == "remove" and not actions.is_confirmed():
        details = [f"It is {which}. Only your code can make it again. To stop it for a while, pause it."]
        return actions.ask_first("Remove 1 schedule?", "Remove", details)
    act = getattr(context().admin.schedules, verb)
    return actions.act(f"{verb} {which}", lambda: actions.counted(act(job, [name], scope=scope), verb, "schedule"))
