"""The token that opens the web view, and the short-lived links that stand in for it on a terminal."""

import contextlib
import hmac
import os
import secrets
from pathlib import Path

from actors.errors import UsageError
from actors.settings import state_folder
from supervisor.files import replace_file

SHORTEST = 16
_LINK_PERIOD = 300  # a link's code changes after this many seconds, and works for one more period


class Token:
    def __init__(self, secret: str, place: str) -> None:
        self._secret = secret
        self.place = place  # where an operator finds it

    @staticmethod
    def load() -> "Token":
        """Reads `WEB_TOKEN`, or else the token in the state folder, which it makes if there is none."""
        if "WEB_TOKEN" in os.environ:
            secret, place = os.environ["WEB_TOKEN"].strip(), "WEB_TOKEN"
        else:
            path = state_folder() / "web-token"
            secret, place = _read_or_make(path), str(path)
        if len(secret) < SHORTEST or not (secret.isascii() and secret.isprintable()):
            raise UsageError(
                f"The token in {place} must be at least {SHORTEST} characters of ASCII. Make one with"
                " `openssl rand -hex 24`."
            )
        return Token(secret, place)

    def derive(self, purpose: str) -> str:
        """A key for one purpose, from which the token cannot be worked out."""
        return hmac.new(self._secret.encode(), purpose.encode(), "sha256").hexdigest()

    def matches(self, given: str) -> bool:
        return _are_equal(given, self._secret)

    def link(self, url: str, now: float) -> str:
        """A link that signs its reader in. Browsers do not send what follows `#`, so no proxy can log the code."""
        return f"{url}/login#{self._code(now)}"

    def matches_link(self, code: str, now: float) -> bool:
        return any(_are_equal(code, self._code(now - age)) for age in (0, _LINK_PERIOD))

    def _code(self, now: float) -> str:
        return self.derive(f"link {int(now // _LINK_PERIOD)}")[:24]


def _are_equal(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), secret.encode())


def _read_or_make(path: Path) -> str:
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = path.with_name(f"{path.name}.{os.getpid()}")
            replace_file(draft, f"{secrets.token_hex(24)}\n".encode(), private=True, sync=True)
            with contextlib.suppress(FileExistsError):  # if two processes start at once, the first token stands
                path.hardlink_to(draft)
            draft.unlink()
        return path.read_text(errors="replace").strip()
    except OSError as error:
        raise UsageError(
            f"Cannot keep the web view's token in {path}: {error.strerror}. Set WEB_TOKEN, or give another --state-dir."
        ) from None
