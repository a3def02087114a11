"""Serves the web view with Waitress."""

import logging
import signal
import sys
import time
from urllib.parse import urlsplit

from waitress.server import create_server

from actors.protocol.actor_messages import LogEntry
from supervisor.admin.admin import Admin
from supervisor.monitoring.logs import log
from supervisor.web.options import WebOptions
from supervisor.web.site import LARGEST_BODY, make_site
from supervisor.web.token_login import TokenLogin
from supervisor.web.tokens import Token

_THREADS = 16  # they mostly wait for answers
_LARGEST_HEADERS = 32 * 1024
_IDLE_TIMEOUT = 30


def serve(admin: Admin, options: WebOptions) -> None:
    """Returns at SIGTERM or SIGINT."""
    token = Token.load()
    url = urlsplit(options.url())
    login = TokenLogin(token, options)
    site = make_site(admin, login, is_https=url.scheme == "https")
    site.register_blueprint(login.routes)
    server = create_server(
        site,
        sockets=[options.listen()],
        threads=_THREADS,
        url_scheme=url.scheme,
        url_prefix=url.path,
        max_request_body_size=LARGEST_BODY,
        max_request_header_size=_LARGEST_HEADERS,
        channel_timeout=_IDLE_TIMEOUT,
        cleanup_interval=5,
        connection_limit=200,
        ident=None,
    )
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request waits for a thread
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    mode = ", read-only" if options.read_only else ""
    log(LogEntry("web", text=f"serving {url.geturl()}/{mode}. The token is in {token.place}"))
    if sys.stdout.isatty():
        print(f"This link signs you in, for the next few minutes: {token.link(url.geturl(), time.time())}")
    server.run()
