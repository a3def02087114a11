"""The `types` header, which says which values in a JSON body had a type that JSON lacks, such as UUID.

For example, the arguments `{"ids": [UUID(...), UUID(...)]}` have the header `{"ids": {"items": "uuid"}}`. A *tag* names
a type (see `tags.py`). A *shape* describes a *column*: all the values at one place, such as the `id` of every row of a
list. So the header grows with the variety of the values, and not with their number.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from actors.arguments.body import TOO_DEEP, write
from actors.arguments.custom import Registry
from actors.arguments.tags import Tagged, tagged
from actors.errors import BadArguments
from actors.formats import Unreadable, decode

LONGEST = 32 * 2**10
_MOST_FIELDS = 50  # an object with more keys than this gets one shape for all its values, not one for each key
_RUN = re.compile(r"([0-9]{1,5})(?:\*([1-9][0-9]{0,7}))?")


class Shape(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Describes the types of all the values at one place in the arguments, such as the `id` of every row of a list.

    A shape that has a single tag and nothing else is written as just that tag.
    """

    tags: list[str] = []  # the distinct tags of the values that are not null; "" for a value that needs none
    # Which tag each value has, as run-length encoded indexes into `tags`. "0*3 1" means 0 0 0 1. The pattern repeats
    # until the values end.
    order: str = "0"
    items: "Shape | str | None" = None  # the shape of the arrays' items
    values: "Shape | str | None" = None  # the shape of the objects' values, whatever their keys
    fields: "dict[str, Shape | str]" = {}  # the shapes of the objects' values, by key


_HEADER = msgspec.json.Decoder(dict[str, Shape | str])


def split(arguments: Mapping[str, Any], registry: Registry) -> tuple[bytes, dict[str, Shape | str]]:
    """Encodes the arguments. Returns the JSON body, and a shape for each argument in which JSON loses a type."""
    plain = {}
    shapes = {}
    for name, value in arguments.items():
        try:
            tree = tagged(value, registry)
            plain[name] = _untagged(tree)
            if shape := _describe([tree]):
                shapes[name] = shape
        except RecursionError:
            raise BadArguments(TOO_DEEP) from None
        except (TypeError, ValueError, OverflowError) as error:
            raise BadArguments(
                f"{name} cannot be sent: {error}. Send an id or plain data, or give its type to app.register_type()."
            ) from None
    if not all(type(name) is str for name in plain) or (body := write(plain)) is None:
        raise BadArguments("the arguments cannot be sent as JSON. Name each with a str, and send plain data.")
    return body, shapes


def _untagged(tree: Any) -> Any:
    tree = tree.value if type(tree) is Tagged else tree
    if type(tree) is dict:
        return {key: _untagged(item) for key, item in tree.items()}
    return [_untagged(item) for item in tree] if type(tree) is list else tree


def _describe(column: list[Any]) -> Shape | str | None:
    """The shape of a column of tagged values, or None if it has no tags at any depth."""
    tags = []
    arrays = []
    objects = []
    for each in column:
        tag, value = (each.tag, each.value) if type(each) is Tagged else ("", each)
        if value is not None:
            tags.append(tag)
        if type(value) is list:
            arrays.append(value)
        elif type(value) is dict:
            objects.append(value)
    shape = Shape()
    if any(tags):
        shape.tags = list(dict.fromkeys(tags))
        shape.order = _write_order(tags, shape.tags)
    if arrays:
        shape.items = _describe([item for each in arrays for item in each])
    keys = dict.fromkeys(key for each in objects for key in each)
    if len(keys) > _MOST_FIELDS:
        shape.values = _describe([item for each in objects for item in each.values()])
    else:
        found = {key: _describe([each[key] for each in objects if key in each]) for key in keys}
        shape.fields = {key: inner for key, inner in found.items() if inner}
    if shape.items or shape.values or shape.fields or len(shape.tags) > 1:
        return shape
    return shape.tags[0] if shape.tags else None


def _write_order(tags: list[str], distinct: list[str]) -> str:
    """Encodes the sequence of tags as `Shape.order`."""
    letters = {tag: chr(index) for index, tag in enumerate(distinct)}
    text = "".join(letters[tag] for tag in tags)
    period = text[: (text + text).find(text, 1)]  # the shortest prefix of which the whole text is a repetition
    runs = ((ord(letter), len(list(run))) for letter, run in itertools.groupby(period))
    return " ".join(f"{index}*{count}" if count > 1 else str(index) for index, count in runs)


def _read_order(shape: Shape) -> Iterator[str]:
    """Decodes `Shape.order` into an endless sequence of tags."""
    runs = []
    for word in shape.order.split(" "):
        if not (run := _RUN.fullmatch(word)) or int(run[1]) >= len(shape.tags):
            raise ValueError(f"{word!r:.60} is not the index of a tag")
        runs.append((shape.tags[int(run[1])], int(run[2] or 1)))
    return itertools.chain.from_iterable(itertools.starmap(itertools.repeat, itertools.cycle(runs)))


def apply(shape: Shape | str, places: list[tuple[Any, Any]], restore: Callable[[str, Any], Any]) -> None:
    """Converts decoded JSON values back to the types that `shape` gives, in place and innermost first.

    `places` says where the values are. Each is a list and an index, or a dict and a key.
    """
    shape = Shape([shape]) if isinstance(shape, str) else shape
    places = [(holder, key) for holder, key in places if holder[key] is not None]
    column = [holder[key] for holder, key in places]
    objects = [each for each in column if type(each) is dict]
    if shape.items:
        apply(shape.items, [(each, i) for each in column if type(each) is list for i in range(len(each))], restore)
    if shape.values:
        apply(shape.values, [(each, key) for each in objects for key in each], restore)
    elif shape.fields:
        by_key: dict[str, list[tuple[Any, Any]]] = {}
        for each in objects:
            for key in each:
                by_key.setdefault(key, []).append((each, key))
        for key, inner in shape.fields.items():
            apply(inner, by_key.get(key, []), restore)
    if shape.tags:
        for (holder, key), tag in zip(places, _read_order(shape), strict=False):
            if tag:
                holder[key] = restore(tag, holder[key])


def write_header(shapes: dict[str, Shape | str]) -> str | None:
    header = msgspec.json.encode(shapes)
    if len(header) > LONGEST:
        raise BadArguments(
            f"the types of the arguments take {len(header):,} bytes to describe, and the limit is 32 KiB. Annotate"
            " the arguments, keep each list to one type and one time zone, or send several smaller messages."
        )
    return header.decode() if shapes else None


def read_header(header: str) -> dict[str, Shape | str]:
    try:
        if len(header) > LONGEST:
            raise Unreadable("it is longer than 32 KiB")
        return decode(_HEADER, header)
    except Unreadable as error:
        raise BadArguments(f"the `types` header cannot be read: {error}. Send the message without it.") from None
