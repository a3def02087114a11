"""Dead letters: their groups, lists of them, and each one."""

from flask import Blueprint, Response, request, url_for
from flask.typing import ResponseReturnValue

from supervisor.admin.letters.choice import LetterFilters
from supervisor.text import past, plural
from supervisor.web import actions, responses
from supervisor.web.context import Result, context
from supervisor.web.pages import forms

routes = Blueprint("failures", __name__, url_prefix="/failures")
_ATTEMPTS = 20


def _filters() -> LetterFilters:
    return LetterFilters(
        job=forms.field("job"),
        group=forms.field("group"),
        error=forms.field("error"),
        where=forms.words("where") or None,
        newer_than=forms.field("newer_than"),
    )


@routes.get("")
def page() -> Response:
    shared = context()
    groups = shared.store.ask(shared.admin.letters.groups, **_filters())
    return responses.page("failures.html", "groups", groups=groups, has_store=responses.has_store())


@routes.get("/letters")
def letters() -> Response:
    shared = context()
    letters = shared.admin.letters
    given = _filters()
    return responses.page(
        "letters.html",
        "letters",
        letters=shared.store.ask(letters.find, after=forms.field("after"), **given),
        groups=shared.store.ask(letters.groups, **given) if given["group"] else None,
        has_store=responses.has_store(),
    )


@routes.get("/letters/<name:id>")
def letter(id: str) -> Response:
    shared = context()
    admin = shared.admin
    found = shared.store.ask(admin.letters.get, id).get()
    return responses.page(
        "letter.html",
        letter=found,
        body=found.body.decode(errors="backslashreplace"),
        group=admin.letters.group_of(found),
        history=shared.store.ask(admin.history, id=found.message_id, count=_ATTEMPTS),
    )


@routes.post("/<any(replay, drop):verb>")
def change(verb: str) -> ResponseReturnValue:
    """Acts on the letters with the given ids, or else on those that pass the filters and died by `until`."""
    letters = context().admin.letters
    ids = request.form.getlist("id")
    given = LetterFilters() if ids else _filters()
    given["until"] = forms.moment("until")
    if not (ids or any(value for name, value in given.items() if name != "until")):
        return actions.tell(Result(f"Nothing was {past(verb)}. Choose letters, or a group.", False))
    if verb == "drop" and not actions.is_confirmed():
        return _ask_before_dropping(ids, given)
    chosen = ", ".join(ids) or ", ".join(
        f"{name} {value}" for name, value in given.items() if value and name != "until"
    )
    act = getattr(letters, verb)
    then = url_for("failures.page") if forms.field("leave") else None
    return actions.act(
        f"{verb} the dead letters {chosen}",
        lambda: actions.counted(act(ids, **given), verb, "dead letter"),
        then,
    )


def _ask_before_dropping(ids: list[str], given: LetterFilters) -> ResponseReturnValue:
    details = ["Their work will never run. This cannot be undone."]
    if ids:
        return actions.ask_first(f"Drop {plural(len(ids), 'dead letter')}?", "Drop", details)
    letters = context().admin.letters
    if not (groups := actions.look(lambda: letters.groups(**given)).items):
        return actions.tell(Result("Nothing was dropped, since those letters have gone.", False))
    details.insert(0, f"They are of {groups[0].job}, such as: {groups[0].error}")
    question = f"Drop {plural(sum(group.count for group in groups), 'dead letter')}?"
    return actions.ask_first(question, "Drop", details, until=max(group.last for group in groups).isoformat())
