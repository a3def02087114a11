"""Helpers for the formats that we store and send: JSON decoding, and limits on numbers and on text."""

from typing import Annotated, TypeVar

import msgspec

T = TypeVar("T")

LAST_TIME = 1e11  # within the range of `datetime`
Time = Annotated[float, msgspec.Meta(ge=0, le=LAST_TIME)]  # Unix time
Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Token = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]  # a 64-bit id, such as that of a run
LONGEST_ERROR = 500
LONGEST_TRACEBACK = 4000
LONGEST_LINE = 8000


class Unreadable(ValueError):
    """The bytes are not in the format, or are in a version of it that this release does not know."""


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes | str) -> T:
    """Decodes JSON, and raises `Unreadable` for any kind of bad input."""
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Unreadable(clip(str(error), LONGEST_ERROR)) from None
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None


def clip(text: str, most: int) -> str:
    """Makes text safe to encode and store, and cuts it to `most` characters.

    It cuts out the middle, since the start and the end of an error message say the most.
    """
    if len(text) > most:
        text = f"{text[: most // 2 - 2]} … {text[-(most // 2 - 1) :]}"
    return text.encode(errors="replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")


Span = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]
