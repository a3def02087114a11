"""The web view's settings: where it listens, and the address at which people open it."""

import importlib.util
import os
import socket
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

from actors.errors import UsageError


class WebOptions(Struct, frozen=True):
    host: str
    port: int
    read_only: bool

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_on_every_interface(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def url(self) -> str:
        """Where to open the web view, with no slash at the end."""
        if public := public_url():
            return public.geturl()
        return f"http://localhost:{self.port}" if self.is_on_every_interface else f"http://{self.address}"

    def listen(self) -> socket.socket:
        try:
            family, _, _, _, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            return socket.create_server(address, family=family)
        except (socket.gaierror, UnicodeError):
            cause = "there is no such host"
        except OSError as error:
            cause = os.strerror(error.errno or 0)
        raise UsageError(f"Cannot serve the web view on {self.address}: {cause}. Give another address.")


def public_url() -> SplitResult | None:
    """`WEB_URL`, which gives the scheme, host and path prefix of a proxy in front of the web view."""
    if not (text := os.environ.get("WEB_URL", "").strip().rstrip("/")):
        return None
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or url.username or url.query or url.fragment or not text.isascii() or {"%", " "} & set(text):
        raise UsageError("WEB_URL must be the address that people open, such as https://ops.example.com/jobs.")
    return url


def check_installed() -> None:
    if not all(importlib.util.find_spec(name) for name in ("flask", "waitress")):
        raise UsageError("The web view needs Flask and Waitress. Install Perennial with its `web` extra.")
