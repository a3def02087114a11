"""Lets in whoever has the token: a script by its header, and a browser by signing in."""

import logging
import socket
import time
from urllib.parse import urlsplit

from flask import Blueprint, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from actors.protocol.actor_messages import LogEntry
from supervisor.monitoring.logs import log
from supervisor.web import access
from supervisor.web.access import Visitor
from supervisor.web.addresses import own_path
from supervisor.web.options import WebOptions
from supervisor.web.tokens import Token


class TokenLogin:
    def __init__(self, token: Token, options: WebOptions) -> None:
        self._token = token
        self._options = options
        self._url = urlsplit(options.url())
        self._hosts = {options.host.lower(), self._url.hostname or ""}
        if options.is_on_every_interface:
            self._hosts.add(socket.gethostname().lower())
        self.cookie_key = token.derive("cookie")  # so a new token signs everyone out
        self.routes = Blueprint("login", __name__)
        self.routes.add_url_rule("/login", "login", self._login, methods=["GET", "POST"])
        self.routes.add_url_rule("/logout", "logout", self._logout, methods=["POST"])

    def visitor(self) -> Visitor | None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_script = scheme.lower() == "bearer" and self._token.matches(given)
        if not (is_script or session.get("is_signed_in")):
            return None
        name = f"{'a script' if is_script else 'a browser'} at {request.remote_addr}"
        return Visitor(name, may_look=True, may_act=not self._options.read_only, is_script=is_script)

    def is_host_ours(self) -> bool:
        host = request.headers.get("Host", "")
        return access.is_known_host(host, self._hosts, any_address=self._options.is_on_every_interface)

    def own_origins(self) -> list[str]:
        return [f"{request.scheme}://{request.host}", f"{self._url.scheme}://{self._url.netloc.lower()}"]

    def sign_in_url(self, then: str) -> str:
        return url_for("login.login", next=None if then == url_for("overview.page") else then)

    def _login(self) -> ResponseReturnValue:
        then = own_path(request.args.get("next"))
        if request.method != "POST":
            return redirect(then) if self.visitor() else render_template("login.html")
        code = request.form.get("code", "")
        if not (self._token.matches(request.form.get("token", "")) or self._token.matches_link(code, time.time())):
            log(LogEntry("web", text=f"a sign-in from {request.remote_addr} was refused", level=logging.WARNING))
            problem = "That link has expired. Open a new one, or give the token." if code else "That is not the token."
            return render_template("login.html", problem=problem), 401
        session.permanent = True
        session["is_signed_in"] = True
        return redirect(then, 303)

    def _logout(self) -> ResponseReturnValue:
        session.clear()
        return redirect(url_for("login.login"), 303)
