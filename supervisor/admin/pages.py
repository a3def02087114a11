"""What `Admin` returns for a list and for a change."""

import base64
from typing import Generic, TypeVar

import msgspec

from actors.errors import UsageError
from actors.formats import clip
from actors.masking import Mask, arguments_in
from actors.store.sql import LONGEST_LISTED

T = TypeVar("T")
PAGE = 50  # how many items a list has, unless the caller asks for another number
_PREVIEW = 300


class Page(msgspec.Struct, Generic[T], frozen=True):
    """One page of a list."""

    items: list[T]
    next: str | None = None  # pass it as `after=` to get the next page. None on the last page
    notes: list[str] = []  # sentences for the reader, such as what the list leaves out


class Changed(msgspec.Struct):
    """What a change to dead letters, runs or schedules has done."""

    done: int = 0
    left: int = 0  # how many of those chosen were left as they were. The notes say why
    later: int = 0  # the dead letters that were left because they came after the choice was made
    stopping: int = 0  # the runs under way that a cancel has asked to stop
    notes: list[str] = []
    job: str = ""  # for a change of schedules: the name of their task, as the app spells it


def preview(mask: Mask, size: int) -> str:
    """What a list shows of arguments whose JSON has this many bytes."""
    if size > LONGEST_LISTED:
        return f"({size:,} bytes)"
    return clip(arguments_in(mask.body.encode()).decode(), _PREVIEW)


def write_position(position: object) -> str:
    """Encodes where a page ends, as text that is safe in a URL."""
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")


def read_position(after: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(f"{after}=="), type=kind)
    except (msgspec.DecodeError, ValueError):
        raise UsageError(f"after={after!r:.60} is no place in this list. Give the `next` of its last page.") from None
