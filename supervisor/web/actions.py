"""Carries out an action: asks first if it deletes something, logs it, and says what came of it."""

import logging
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

from flask import flash, g, redirect, render_template, request
from flask.typing import ResponseReturnValue

from actors.errors import PerennialError
from actors.formats import clip
from actors.protocol.actor_messages import LogEntry
from supervisor.admin.pages import Changed
from supervisor.monitoring.logs import log
from supervisor.text import past, plural
from supervisor.web import responses
from supervisor.web.addresses import own_path
from supervisor.web.context import Context, Result, context
from supervisor.web.questions import MOST_AT_ONCE, TIME_LIMIT, Answer, in_background

T = TypeVar("T")
_SHOWN_FOR = 300  # seconds for which every page shows the result of an action that outlasted its request
_LONGEST_MESSAGE = 600  # it travels in a cookie
_starting = threading.Lock()


def act(description: str, change: Callable[[], Result], then: str | None = None) -> ResponseReturnValue:
    """Makes the change, and goes back to the page of the form, or else to `then`.

    `description` completes "asks to". A change that outlasts the request's time limit goes on in the background.
    """
    shared = context()
    visitor = g.visitor.name
    description = clip(description, _LONGEST_MESSAGE)
    with _starting:
        under_way = [name for name, future in list(shared.actions.items()) if not future.done()]
        if description in under_way or len(under_way) >= MOST_AT_ONCE:
            return tell(Result("Nothing was started, since an earlier action is still under way.", False))
        future = shared.actions[description] = in_background(lambda: _logged(shared, visitor, description, change))
    if wait([future], TIME_LIMIT).done:
        _forget(shared, description, future)
        return tell(future.result(), then if future.result().is_complete else None)
    future.add_done_callback(lambda _: _forget_later(shared, description, future))
    return tell(Result("This takes a while, and goes on in the background."), then, status=202)


def _logged(shared: Context, visitor: str, description: str, change: Callable[[], Result]) -> Result:
    # As warnings, since Django logs nothing lower unless it is set up to.
    log(LogEntry("web", text=f"{visitor} asks to {description}", level=logging.WARNING))
    trace = ""
    try:
        result = change()
    except PerennialError as error:
        result = Result(responses.in_words(error), False)
    except Exception:
        trace = traceback.format_exc()
        result = Result("The action failed, and may be partly done. The web view's log has the cause.", False)
    shared.broker.forget()
    shared.store.forget()
    log(LogEntry("web", text=f"{description}: {result.text}", level=logging.WARNING, traceback=trace))
    return result


def _forget(shared: Context, description: str, future: Future[Result]) -> None:
    with _starting:
        if shared.actions.get(description) is future:
            del shared.actions[description]


def _forget_later(shared: Context, description: str, future: Future[Result]) -> None:
    timer = threading.Timer(_SHOWN_FOR, _forget, (shared, description, future))
    timer.daemon = True
    timer.start()


def tell(result: Result, then: str | None = None, status: int = 200) -> ResponseReturnValue:
    if g.visitor.is_script or responses.wants_json():
        content = {"done": result.is_complete and status == 200, "text": result.text}
        return responses.as_json(content, status if result.is_complete else 409)
    flash(clip(result.text, _LONGEST_MESSAGE), "good" if result.is_complete else "warn")
    return redirect(then or own_path(request.form.get("back")), 303)


def look(question: Callable[[], T]) -> T:
    """Asks `Admin` afresh, within the time limit. A count that is about to be confirmed must not be an old one."""
    return Answer(in_background(question), None).get()


def is_confirmed() -> bool:
    return request.form.get("confirm") == "yes"


def ask_first(question: str, button: str, details: Sequence[str], **fields: str) -> ResponseReturnValue:
    """Shows the question, with a form that repeats the request with `confirm=yes` and any further `fields`."""
    given = [(name, value) for name, value in request.form.items(multi=True) if name not in fields]
    if g.visitor.is_script or responses.wants_json():
        content = {"done": False, "text": " ".join([question, *details]), "confirm_with": {"confirm": "yes", **fields}}
        return responses.as_json(content, 428)
    back = own_path(request.form.get("back"))
    repeated = [*given, *fields.items(), ("confirm", "yes")]
    return render_template(
        "confirm.html", question=question, button=button, details=details, fields=repeated, back=back
    )


def counted(changed: Changed, verb: str, noun: str) -> Result:
    """Puts a change's counts into words, such as "Replayed 3 dead letters." `verb` is then "replay"."""
    done = past(verb)
    if not (changed.done or changed.stopping):
        return Result(" ".join([f"Nothing was {done}.", *changed.notes]), False)
    sentences = [f"{done.capitalize()} {plural(changed.done, noun)}."] if changed.done else []
    if changed.stopping:
        sentences.append(f"Asked {plural(changed.stopping, 'run')} under way to stop.")
    return Result(" ".join([*sentences, *changed.notes]), not changed.left)
