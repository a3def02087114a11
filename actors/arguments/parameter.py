"""Decodes and compares one argument at a time, for when a single call of msgspec cannot handle them all."""

import contextlib
import itertools
from array import array
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from datetime import datetime, time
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
    """Decodes and compares the values of one parameter, by its annotation."""

    def __init__(self, annotation: Any, registry: Registry) -> None:
        """Raises TypeError if the annotated type cannot be sent as JSON."""
        self.annotation = annotation
        self._registry = registry
        try:
            classes = list(checked_classes(annotation, registry, []))
        except RecursionError:  # a recursive alias in the field of a class
            raise TypeError(f"a type alias in it contains itself, {RECURSION_ADVICE}") from None
        self.needs_more_than_equality = any(kind in (datetime, time) or custom.is_custom(kind) for kind in classes)
        self._decoder = msgspec.json.Decoder(annotation, dec_hook=partial(custom.build, registry))

    def listed(self, value: Any) -> Any:
        """Turns a generator, a range or the like into a list, unless the parameter is untyped.

        A value of a registered type is also left as it is.
        """
        if self.annotation in (Any, object) or not isinstance(value, _LISTED):
            return value
        if custom.registration(self._registry, value):
            return value
        # Stop at a count that is sure to exceed the size limit. An endless iterator then gives an error, not a hang.
        return list(itertools.islice(value, LARGEST // 2))

    def decode(self, raw: msgspec.Raw, shape: shapes.Shape | str | None, *, skip_unregistered: bool) -> Any:
        """Decodes one argument. `shape` is its part of the `types` header, if it has one."""
        if shape:
            holder = [msgspec.json.decode(raw)]
            restore = partial(tags.restore, registry=self._registry, skip_unregistered=skip_unregistered)
            try:
                shapes.apply(shape, [(holder, 0)], restore)
            except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
                raise Unreadable(f"the `types` header does not fit: {clip(str(error), 500)}") from None
            # The annotation wins over the header: a subscriber may take as a `str` what was published as a UUID.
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
        """Accepts 3.0 for an `int`, since many languages write whole numbers that way."""
        # Convert twice. The strict pass, with 3.0 changed to 3, rejects bad values such as "3", which lax mode accepts.
        # The lax pass, on the original value, gives the result, since it leaves 3.0 a float where no `int` is asked
        # for.
        strict = custom.convert(_with_ints(value), self.annotation, self._registry)
        with contextlib.suppress(msgspec.ValidationError):
            return custom.convert(value, self.annotation, self._registry, strict=False)
        return strict

    def is_same(self, sent: Any, got: Any) -> bool:
        return compare.difference(sent, got, self._registry, exact=True) is None

    def difference(self, sent: Any, got: Any) -> tuple[Any, Any] | None:
        """Returns the first pair of parts that differ, or None. A change between list, tuple and set does not count."""
        return compare.difference(sent, got, self._registry, exact=False)


def _with_ints(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_ints(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53  # larger floats have lost digits
    return int(value) if is_whole else value
