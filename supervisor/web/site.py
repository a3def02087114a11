"""Puts the Flask app together: its pages, the one check that every request passes, its headers and its errors."""

import hashlib
import logging
import traceback
from datetime import timedelta
from pathlib import Path

from flask import Flask, Response, abort, g, redirect, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException

from actors.errors import PerennialError
from actors.protocol.actor_messages import LogEntry
from supervisor.admin.admin import Admin
from supervisor.monitoring.logs import log
from supervisor.web import access, advice, charts, display, responses
from supervisor.web.addresses import NameConverter, here
from supervisor.web.context import Context, Login, context
from supervisor.web.pages import failures, forms, jobs, overview, runs, schedules
from supervisor.web.questions import REFRESH

LARGEST_BODY = 2**20  # bytes
LONGEST_URL = 8192
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_EXPLANATIONS = {
    404: "There is no page at this address.",
    405: "Pages are read with GET, and things are changed only with POST.",
    413: f"A request can have at most {LARGEST_BODY // 2**20} MiB.",
    414: f"An address can have at most {LONGEST_URL:,} characters.",
}


def make_site(admin: Admin, login: Login, *, is_https: bool) -> Flask:
    site = Flask(__name__)
    site.extensions["perennial"] = Context(admin, login)
    site.config.update(
        MAX_CONTENT_LENGTH=LARGEST_BODY,
        MAX_FORM_MEMORY_SIZE=LARGEST_BODY,
        PERMANENT_SESSION_LIFETIME=timedelta(days=7),
        SECRET_KEY=login.cookie_key,
        SEND_FILE_MAX_AGE_DEFAULT=timedelta(days=365),
        # Browsers share a host's cookies among its ports, so two web views need two names.
        SESSION_COOKIE_NAME=f"perennial-{_digest(login.cookie_key.encode())}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=is_https,
        SESSION_REFRESH_EACH_REQUEST=False,
    )
    site.url_map.converters["name"] = NameConverter
    site.url_map.strict_slashes = False
    for pages in (overview, jobs, failures, runs, schedules):
        site.register_blueprint(pages.routes)
    site.before_request(_check)
    site.after_request(_add_headers)
    site.register_error_handler(Exception, _explain)
    _set_up_templates(site, admin)
    return site


def _set_up_templates(site: Flask, admin: Admin) -> None:
    files = sorted(Path(site.root_path, "static").iterdir())
    site.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "undefined": StrictUndefined}
    site.jinja_env.filters.update(display.FILTERS, in_words=responses.in_words)
    site.jinja_env.globals.update(
        advice=advice,
        app_name=admin.name,
        blueprints=site.blueprints,
        charts=charts,
        context=context,
        here=here,
        periods=forms.PERIODS,
        refresh=REFRESH,
        static_version=_digest(b"".join(file.read_bytes() for file in files)),  # a new release has new addresses
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:10]


def _check() -> ResponseReturnValue | None:
    login = context().login
    g.visitor = login.visitor()
    facts = access.RequestFacts(
        visitor=g.visitor,
        is_host_ours=login.is_host_ours(),
        is_post=request.method not in ("GET", "HEAD"),
        needs_sign_in=request.endpoint != "static" and request.blueprint != "login",
        fetch_site=request.headers.get("Sec-Fetch-Site"),
        origin=request.headers.get("Origin"),
        own_origins=login.own_origins(),
    )
    refusal = access.refusal(facts)
    if refusal is access.NO_TOKEN and "text/html" in request.accept_mimetypes.values():
        return redirect(login.sign_in_url(request.form.get("back", "") if facts.is_post else here()), 303)
    if refusal:
        g.visitor = None  # the page that says so shows nothing of the app
        return responses.problem(*refusal)
    if len(request.full_path) > LONGEST_URL:
        abort(414)
    if any("\0" in text for text in (request.path, *request.values.values())):
        abort(400, "A name or a filter cannot hold the character NUL.")
    return None


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _explain(error: Exception) -> Response:
    if isinstance(error, PerennialError):
        return responses.problem_with(error)
    if isinstance(error, HTTPException) and error.code:
        return responses.problem(error.code, error.name, _EXPLANATIONS.get(error.code) or error.description or "")
    trace = "".join(traceback.format_exception(error))
    log(LogEntry("web", text=f"the page {request.endpoint} failed", level=logging.ERROR, traceback=trace))
    return responses.problem(500, "This page failed", "The web view's log has the cause. Please report it.")
