"""Finds the secrets among a message's arguments and headers, and hides them from whatever is shown or logged.

Only copies are masked. The message itself keeps its secrets, so a retry or a replay still has them.
"""

import contextlib
import functools
import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

from actors.formats import Unreadable, clip, decode

MASKED = "***"
# Lists the names in a job's `secret=`. It stays with a message, so they are masked even after the job is removed.
SECRET_HEADER = "perennial-secret"
# Two fields that an adopted Celery app adds to a body. No parameter can have such a name.
CELERY_REQUEST = "celery.request"  # all that Celery sends besides the arguments
CELERY_ENCODED = "celery.encoded"  # the arguments in a format other than JSON, in which we cannot find the secrets

_WORDS = (
    "password|passwd|passphrase|passcode|secret|token|credential|authorization|cookie|cvv|cvc|card.?number"
    "|api.?key|access.?key|private.?key|signing.?key|encryption.?key|session.?key"
)
_SECRET_NAME = re.compile(_WORDS)
_HARMLESS = re.compile(
    r"perennial-secret|secretar|tokeni[sz]|token_?(?:count|limit)|(?:max|min|num|total|input|output|prompt)_?tokens"
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]{0,200}:([^/\s]{1,500})@")
# A quick test for text that may hold a secret. `\u00` could hide a name's letters.
_HINT = re.compile(rf"{_WORDS}|{_URL_PASSWORD.pattern}|{CELERY_ENCODED}|\\u00[2-7]".encode())
_SHORTEST = 3  # a shorter value is not looked for in text, since it would be found everywhere
_WHOLE_WORD = 8  # a shorter value is masked only where it stands as a word of its own
_PIECE = 12  # a value that was cut short is still recognised by this many characters from its start or its end
_DEEPEST = 110
_DECODER = msgspec.json.Decoder(float_hook=msgspec.Raw)  # `Raw` keeps every digit
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_NOT_JSON = object()


@functools.lru_cache(4096)
def _sounds_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(_HARMLESS.sub(" ", name.lower())))


def may_hold_secrets(text: bytes) -> bool:
    """Whether the text has a name that sounds secret, or a URL with a password. It may err towards True."""
    return _HINT.search(text.lower()) is not None


def names_in(headers: Mapping[str, str] | None) -> list[str]:
    """The names that the sender, or an earlier attempt, has declared secret."""
    return headers[SECRET_HEADER].split(",") if headers and SECRET_HEADER in headers else []


def with_names(headers: dict[str, str] | None, names: Collection[str]) -> dict[str, str] | None:
    """Returns the headers, with these names added to those that they declare secret."""
    if not names:
        return headers
    return {**(headers or {}), SECRET_HEADER: ",".join(sorted({*names, *names_in(headers)}))}


def arguments_in(body: bytes) -> bytes:
    """What a list shows of a body: all of it, except for the request of an adopted Celery task."""
    if CELERY_REQUEST.encode() not in body:
        return body
    try:
        fields = decode(_FIELDS, body)
    except Unreadable:
        return body
    return msgspec.json.encode({name: value for name, value in fields.items() if name != CELERY_REQUEST})


def shortened(body: bytes, most: int) -> bytes:
    """Cuts JSON to `most` bytes, by replacing its largest values with their sizes. Mask the result before showing it.

    No value is cut in two, so what remains is still JSON, and can be searched and masked like the whole.
    """
    if len(body) <= most:
        return body
    size = f'"({len(body):,} bytes)"'.encode()
    try:
        fields = decode(_FIELDS, body) if most >= 100 else {}
    except Unreadable:
        return size
    room = most - 2
    kept = {}
    for name in sorted(fields, key=lambda name: len(fields[name]))[: most // 6]:
        label = len(msgspec.json.encode(name)) + 2
        value = shortened(bytes(fields[name]), room - label if len(fields[name]) <= room - label else room // 2)
        if label + len(value) <= room:
            kept[name] = msgspec.Raw(value)
            room -= label + len(value)
    return msgspec.json.encode({name: kept[name] for name in fields if name in kept}) if kept else size


def mask_error(error: Exception, arguments: Mapping[str, Any], names: Collection[str]) -> None:
    """Masks the text of one of our own errors about these arguments, which may quote them."""
    error.args = (Mask(names=names, arguments=arguments).text(str(error)),)


class Mask:
    """Masks one message's secrets: in its body and headers by their names, and in any other text by their values.

    `names` are those of the job's `secret=`. Each matches a header, or a field at any depth. `args.1` matches the
    second item of a list named `args`. `arguments` are the decoded arguments, if they are at hand, since their values
    may print differently from their JSON.
    """

    has_secrets = False  # whether there are values for `text` to mask
    _is_suspect = False  # whether the body must be parsed to know that it has no secret
    _names: Collection[str] = ()

    def __init__(
        self,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        names: Collection[str] = (),
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        self._body = body
        self._headers = headers or {}
        if names or (headers and SECRET_HEADER in headers):
            self._names = {name.lower() for name in (*names, *names_in(headers))}
        has_header = headers and any(_sounds_secret(name) or "://" in value for name, value in headers.items())
        if not (self._names or has_header or may_hold_secrets(body) or (arguments and not body)):
            return  # the usual case, which must be quick
        self._is_suspect = True
        self._add_secrets_in([dict(self._headers), _parsed(body), dict(arguments or {})])

    def learn(self, name: str, stored: str) -> None:
        """Adds the secrets in the stored value of the step, cursor or signal of this name."""
        encoded = stored.partition("\n")[0].encode()
        if self.is_secret(name):
            self._add_secrets_in({name: _parsed(encoded)})
        elif self._may_be_in(encoded):
            self._add_secrets_in(_parsed(encoded))

    def _may_be_in(self, encoded: bytes) -> bool:
        """Like `may_hold_secrets`, but it also looks for the names that were declared secret."""
        text = encoded.decode(errors="replace").lower() if self._names else ""
        return may_hold_secrets(encoded) or any(name.partition(".")[0] in text for name in self._names)

    def _add_secrets_in(self, tree: object) -> None:
        forms = {form for value in set(self._values_in(tree)) for form in _forms(value) if len(form) >= _SHORTEST}
        if not forms:
            return
        if not self.has_secrets:
            self._starts = _Finder()
            self._ends = _Finder()
        self._starts.add(forms)
        self._ends.add({form[::-1] for form in forms if len(form) > _PIECE})
        self.has_secrets = self._is_suspect = True

    def is_secret(self, name: str) -> bool:
        """Whether an argument, a field or a header of this name is masked."""
        return name.lower() in self._names or _sounds_secret(name[:200])

    @property
    def body(self) -> str:
        """The message's body as text. If it has no secret, it is unchanged."""
        return self.json(self._body) if self._is_suspect else self._body.decode(errors="backslashreplace")

    @property
    def headers(self) -> dict[str, str]:
        return {name: self._masked(value, name) for name, value in self._headers.items()}

    def json(self, encoded: bytes) -> str:
        """Masks other JSON that belongs to the same run, such as its result."""
        text = encoded.decode(errors="backslashreplace")
        if (value := _parsed(encoded)) is _NOT_JSON:
            # Its fields cannot be told apart, so show none of it if it mentions a secret.
            if self._may_be_in(encoded):
                return f"{MASKED} ({len(encoded):,} bytes that are not JSON, and may hold a secret)"
            return self.text(text)
        masked = self._masked(value)
        return text if masked == value else msgspec.json.encode(masked).decode()

    def text(self, text: str, most: int | None = None) -> str:
        """Masks the secrets' values in any text, such as an error or a log line. With `most`, it also clips it."""
        if most is not None:
            return clip(self.text(clip(text, 2 * most)) if self.has_secrets else text, most)
        if not self.has_secrets:
            return text
        spans = [span for span in self._starts.spans(text) if _stands_out(text, *span)]
        spans += [(len(text) - end, len(text) - start) for start, end in self._ends.spans(text[::-1])]
        parts = []
        done = 0
        for start, end in sorted(spans):
            if start >= done:
                parts += [text[done:start], MASKED]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _masked(self, value: Any, name: object = "", depth: int = 0) -> Any:
        if value is None or isinstance(value, bool):
            return value
        if depth > _DEEPEST or name == CELERY_ENCODED or self._names_secret(name):
            return MASKED
        if isinstance(value, dict):
            return {key: self._masked(item, key, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item, (name, index), depth + 1) for index, item in enumerate(value)]
        return self.text(value) if isinstance(value, str) else value

    def _names_secret(self, name: object) -> bool:
        """`name` is a field's name, or a pair of a list's name and an index."""
        if isinstance(name, tuple) and len(name) == 2:
            return bool(self._names) and f"{name[0]}.{name[1]}".lower() in self._names
        return isinstance(name, str) and self.is_secret(name)

    def _values_in(self, tree: object) -> Iterator[str]:
        """Yields the text of each value that is under a secret name, and each password in a URL."""
        seen = set[tuple[int, bool]]()
        waiting = [(tree, False)]
        while waiting:
            value, is_secret = waiting.pop()
            if isinstance(value, str) and "://" in value:
                yield from _URL_PASSWORD.findall(value)
            if (parts := _parts(value)) is None:
                if is_secret and value is not None and not isinstance(value, bool):
                    yield from _printed(value)
            elif (id(value), is_secret) not in seen:
                seen.add((id(value), is_secret))
                for name, part in parts:
                    waiting.append((part, is_secret or self._names_secret(name)))
                    if self._names and isinstance(part, list):
                        waiting += [(item, True) for at, item in enumerate(part) if self._names_secret((name, at))]


def _parsed(encoded: bytes) -> Any:
    try:
        return decode(_DECODER, encoded)
    except Unreadable:
        return _NOT_JSON


def _parts(value: Any) -> list[tuple[object, object]] | None:
    """The named fields or the items of a value, or None if it has none. It calls none of the user's code."""
    if isinstance(value, str | int | float | bytes):
        return None
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return [(None, item) for item in value]
    kind = type(value)
    for listing in ("__dataclass_fields__", "__struct_fields__", "__pydantic_fields__"):
        if names := getattr(kind, listing, None):
            return [(name, getattr(value, name, None)) for name in names]
    return None


def _printed(value: object) -> Iterator[str]:
    if isinstance(value, msgspec.Raw):
        yield bytes(value).decode()
    elif isinstance(value, bytes):
        yield from (repr(value)[2:-1], value.decode(errors="replace"))
    else:
        with contextlib.suppress(Exception):  # a class of the user's may fail to print
            yield str(value)


def _forms(value: str) -> set[str]:
    """The ways in which a value commonly appears in text: as it is, escaped, in a URL, or line by line."""
    if value.isascii() and value.isalnum():
        return {value}
    as_json = {json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
    plain = {value, *as_json}
    in_repr = {repr(form)[1:-1] for form in plain} | {repr(form.encode(errors="replace"))[2:-1] for form in plain}
    in_url = {quote(value, errors="replace"), quote_plus(value, errors="replace")}
    lines = {line.strip() for line in value.splitlines() if len(line) >= _WHOLE_WORD}
    bearer = {value.split()[-1]} if value.lower().startswith(("bearer ", "basic ", "token ")) else set()
    return plain | in_repr | in_url | lines | bearer


def _stands_out(text: str, start: int, end: int) -> bool:
    """Whether a match counts. A short one does not if it is part of a longer word, or a traceback's line number."""
    if end - start >= _WHOLE_WORD:
        return True
    is_in_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
    return not is_in_word and not text.endswith('", line ', 0, start)


class _Finder:
    """Finds values, or their beginnings, in text. Its time does not grow with the number of values."""

    def __init__(self) -> None:
        self._values = list[str]()  # sorted
        self._heads = set[str]()
        self._sizes = frozenset[int]()
        self._longest = 0

    def add(self, values: set[str]) -> None:
        """Another thread may be in `spans` meanwhile."""
        self._values = sorted([*self._values, *values])
        self._longest = max([self._longest, *map(len, values)])
        self._heads.update(value[:_PIECE] for value in values)
        self._sizes |= {min(len(value), _PIECE) for value in values}

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for size in self._sizes:
            end = 0
            for start in [at for at in range(len(text) - size + 1) if text[at : at + size] in self._heads]:
                if size < _PIECE:
                    yield start, start + size
                elif start + size > end:
                    end = start + self._longest_match(text[start : start + self._longest])
                    yield start, end

    def _longest_match(self, text: str) -> int:
        """How many characters the text shares with the start of a value. The best value sorts right beside it."""
        place = bisect_left(self._values, text)
        return max(_shared(value, text) for value in self._values[max(0, place - 1) : place + 1])


def _shared(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))
