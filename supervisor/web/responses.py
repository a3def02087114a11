"""Turns answers and errors into pages, or into JSON for a script."""

from typing import Any

import msgspec
from flask import Response, render_template, request

from actors.errors import PerennialError, UsageError
from supervisor.admin.errors import NoStore
from supervisor.text import without_passwords
from supervisor.web.context import context
from supervisor.web.questions import BRIEF, Answer, Part


def wants_json() -> bool:
    return request.accept_mimetypes.best_match(["text/html", "application/json"]) == "application/json"


def as_json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content, enc_hook=str), status, mimetype="application/json")


def status_of(error: Exception) -> int:
    if isinstance(error, LookupError | NoStore):
        return 404
    return 400 if isinstance(error, UsageError) else 503


def in_words(error: Exception) -> str:
    return without_passwords(str(error))


def has_store() -> bool:
    """Whether the app has a store. One that is down counts, so that the page goes on to say what is wrong."""
    shared = context()
    return shared.store.ask(shared.admin.has_store).part(limit=2).value is not False


def page(template: str, main: str = "", **content: Any) -> Response:
    """Renders a page. Each `Answer` in `content` becomes a `Part`, and the one named `main` decides the HTTP status."""
    shared = context()
    # These two fill the page's frame and its lists of jobs, and are not worth waiting for.
    health = shared.broker.ask(shared.admin.status)
    specs = shared.broker.ask(shared.admin.jobs)
    content = {name: each.part() if isinstance(each, Answer) else each for name, each in content.items()}
    error = content[main].error if content.get(main) else None
    status = status_of(error) if error else 200
    if wants_json():
        parts = {name: each for name, each in content.items() if isinstance(each, Part)}
        errors = {name: in_words(part.error) for name, part in parts.items() if part.error}
        return as_json(content | {name: part.value for name, part in parts.items()} | {"errors": errors}, status)
    frame = {"health": health.part(BRIEF).value, "specs": specs.part(BRIEF).value or []}
    return Response(render_template(template, **frame, **content), status)


def problem(status: int, title: str, text: str) -> Response:
    if wants_json():
        return as_json({"error": text}, status)
    return Response(render_template("problem.html", title=title, text=text, status=status), status)


def problem_with(error: PerennialError) -> Response:
    status = status_of(error)
    title = {400: "That cannot be shown", 404: "Not found", 503: "Not available just now"}[status]
    return problem(status, title, in_words(error))
