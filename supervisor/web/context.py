"""What the pages share: the app's `Admin`, and the way in for visitors."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from flask import current_app

from supervisor.admin.admin import Admin
from supervisor.web.access import Visitor
from supervisor.web.questions import Questions


class Login(Protocol):
    """How visitors are recognised: by the token, or by Django's login. Its methods read the current request."""

    @property
    def cookie_key(self) -> str: ...

    def visitor(self) -> Visitor | None: ...

    def is_host_ours(self) -> bool: ...

    def own_origins(self) -> list[str]: ...

    def sign_in_url(self, then: str) -> str: ...


class Result(NamedTuple):
    """What an action has done, in words."""

    text: str
    is_complete: bool = True  # false if it was refused, did nothing, or left something undone


@dataclass
class Context:
    admin: Admin
    login: Login
    broker: Questions = field(default_factory=Questions)
    store: Questions = field(default_factory=Questions)
    # By their descriptions: the actions that are under way, and those that outlasted their request and ended lately.
    actions: dict[str, Future[Result]] = field(default_factory=dict)


def context() -> Context:
    found: Context = current_app.extensions["perennial"]
    return found
