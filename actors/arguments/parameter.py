"""One parameter of a handler, for the slow path: its annotation, and how a value is read by it and checked."""

import contextlib
import itertools
from array import array
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from datetime import datetime, time, timezone
from functools import partial
from typing import Any

import msgspec

from actors.arguments import compare, custom, shapes, tags
from actors.arguments.annotations import RECURSION_ADVICE, checked_classes
from actors.arguments.body import LARGEST
from actors.arguments.custom import Registry
from actors.formats import Unreadable, clip, decode

raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_LISTED = (Iterator, range, KeysView, ValuesView, ItemsView, deque, array)


class Parameter:
    def __init__(self, annotation: Any, registry: Registry) -> None:
        """Raises TypeError if the annotation cannot be carried."""
        self.annotation, self._registry = annotation, registry
        try:
            classes = list(checked_classes(annotation, registry, []))
        except RecursionError:  # in the field of a class
            raise TypeError(f"a type alias in it contains itself, {RECURSION_ADVICE}") from None
        self.needs_more_than_equality = any(kind in (datetime, time) or custom.is_custom(kind) for kind in classes)
        self._decoder = msgspec.json.Decoder(annotation, dec_hook=partial(custom.build, registry))

    def listed(self, value: Any) -> Any:
        """A generator, a range or the like as a list, if there is an annotation to say what it should become."""
        if self.annotation in (Any, object) or not isinstance(value, _LISTED):
            return value
        if custom.registration(self._registry, value):
            return value
        return list(itertools.islice(value, LARGEST // 2))  # this many are too large, so an endless one is refused

    def decode(self, raw: msgspec.Raw, shape: shapes.Shape | str | None, *, skip_unregistered: bool) -> Any:
        if shape:
            holder = [msgspec.json.decode(raw)]
            restore = partial(tags.restore, registry=self._registry, skip_unregistered=skip_unregistered)
            try:
                shapes.apply(shape, [(holder, 0)], restore)
            except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
                raise Unreadable(f"the `types` header does not fit: {clip(str(error), 500)}") from None
            # The annotation has the last word: a subscriber may take as a `str` what was published as a UUID.
            with contextlib.suppress(msgspec.ValidationError, TypeError, ValueError):
                return custom.convert(holder[0], self.annotation, self._registry)
        try:
            return decode(self._decoder, bytes(raw))
        except Unreadable as error:
            if "got `float`" in str(error):
                with contextlib.suppress(msgspec.ValidationError):
                    return self._decode_whole_floats(msgspec.json.decode(raw))
            raise

    def _decode_whole_floats(self, value: Any) -> Any:
        """Many languages write 3 as 3.0."""
        # The lax mode keeps floats where they belong, but would also take "3". So the strict mode decides what fits.
        strict = custom.convert(_with_ints(value), self.annotation, self._registry)
        with contextlib.suppress(msgspec.ValidationError):
            return custom.convert(value, self.annotation, self._registry, strict=False)
        return strict

    def is_same(self, sent: Any, got: Any) -> bool:
        if type(sent) is type(got) is datetime and type(sent.tzinfo) is type(got.tzinfo) is timezone:
            return sent == got  # the commonest case, kept quick
        return compare.difference(sent, got, self._registry, exact=True) is None

    def difference(self, sent: Any, got: Any) -> tuple[Any, Any] | None:
        """What differs, beyond the kinds of collection that the annotation asks for."""
        return compare.difference(sent, got, self._registry, exact=False)


def _with_ints(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_ints(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53  # past that, digits are lost
    return int(value) if is_whole else value
