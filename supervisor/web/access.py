"""Who may see the web view, and who may change things through it. Every request passes `refusal`."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Visitor:
    name: str  # for the log
    may_look: bool
    may_act: bool
    is_script: bool = False  # it sent the token in a header, which another site's page cannot make a browser do


@dataclass(frozen=True)
class RequestFacts:
    """What the rules need to know of one request."""

    visitor: Visitor | None  # None if nobody is signed in
    is_host_ours: bool
    is_post: bool
    needs_sign_in: bool  # false for the styles, the script, and signing in or out
    fetch_site: str | None  # the Sec-Fetch-Site header
    origin: str | None  # the Origin header
    own_origins: Collection[str]


class Refusal(NamedTuple):
    status: int
    title: str
    text: str


WRONG_HOST = Refusal(
    400, "Unknown host", "The web view does not answer under this name. Set WEB_URL to the address that people open."
)
OTHER_SITE = Refusal(403, "Refused", "This request did not come from the web view's own pages. Nothing was changed.")
NO_TOKEN = Refusal(401, "Sign in", "Send the token as `Authorization: Bearer TOKEN`.")
MAY_NOT_LOOK = Refusal(403, "No access", "Your account lacks the permission `perennial.view_jobs`.")
MAY_NOT_ACT = Refusal(403, "Read-only", "You can look, but not change anything here. Nothing was changed.")


def refusal(facts: RequestFacts) -> Refusal | None:
    if not facts.is_host_ours:
        return WRONG_HOST
    if facts.needs_sign_in and not facts.visitor:
        return NO_TOKEN
    if facts.is_post and not _is_from_own_page(facts):
        return OTHER_SITE
    if not (facts.needs_sign_in and facts.visitor):
        return None
    if not facts.visitor.may_look:
        return MAY_NOT_LOOK
    if facts.is_post and not facts.visitor.may_act:
        return MAY_NOT_ACT
    return None


def _is_from_own_page(facts: RequestFacts) -> bool:
    """Guards against cross-site request forgery. Browsers set these two headers, and a page cannot change them."""
    if facts.fetch_site is not None:
        return facts.fetch_site == "same-origin"
    if facts.origin is not None:  # browsers send no Sec-Fetch-Site over plain HTTP, except to localhost
        return facts.origin in facts.own_origins
    return bool(facts.visitor and facts.visitor.is_script)


def is_known_host(header: str, names: Collection[str], *, any_address: bool) -> bool:
    """Whether the Host header names this server. This keeps out a site whose name is made to point at our address.

    The port is ignored, since tunnels and containers change it. With `any_address`, every IP address is accepted.
    """
    found = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::[0-9]{1,5})?", header.lower(), re.ASCII)
    if not found:
        return False
    host = found[1] or found[2]
    return host in _LOOPBACK or host in names or (any_address and _is_ip_address(host))


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
