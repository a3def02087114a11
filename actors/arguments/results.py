"""Encodes a handler's result, or a step's, as text, and decodes it.

The code for arguments does the work: the result is treated as one argument, typed by the return annotation.
"""

import contextlib
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from actors.arguments.annotations import resolve, signature_of
from actors.arguments.body import Payload
from actors.arguments.custom import Registry
from actors.arguments.signature import Signature, encode
from actors.errors import BadArguments, UsageError

LARGEST = 2**20
_UNUSABLE = (NameError, AttributeError, SyntaxError, TypeError, UsageError)
_USABLE = "Use plain data, a dataclass, a pydantic model or a registered type, imported at run time."
_MOST_CODECS = 1000


class TooLarge(BadArguments):
    """An encoded value is over `LARGEST`."""


def _as_text(payload: Payload) -> str:
    """A value as a line of JSON. If JSON would lose a type, such as UUID, a second line holds the `types` header."""
    body, types = payload
    if len(body) > LARGEST:
        raise TooLarge(
            f"takes {len(body):,} bytes, and the limit is 1 MiB. Store it elsewhere, and return a reference to it"
        )
    return f"{body.decode()}\n{types}" if types else body.decode()


def write_untyped(value: object, registry: Registry) -> str:
    """Encodes a value for a reader whose annotation is not known here, as an event's field is."""
    return _as_text(encode({"result": value}, registry))


class Codec:
    """Writes and reads values of one type. It raises `BadArguments` with only the cause, for the caller to explain."""

    def __init__(self, job: str, annotation: Any, registry: Registry) -> None:
        def holder(result: Any) -> None: ...

        holder.__annotations__ = {"result": annotation}
        self._job = job
        self._signature = Signature(job, holder, registry, ignore_extra=False)
        _ = self._signature.decoder

    def write(self, value: object) -> str:
        try:
            payload = self._signature.encode((value,), {})
        except BadArguments as error:
            cause = str(error).replace(f"the arguments do not fit {self._job}: in result, ", "")
            raise BadArguments(cause.replace("the arguments", "its values").rstrip(".")) from None
        return _as_text(payload)

    def read(self, text: str) -> Any:
        body, _, types = text.partition("\n")
        try:
            return self._signature.decode(body.encode(), types or None)["result"]
        except BadArguments as error:
            raise BadArguments(str(error).partition("in result, ")[2] or str(error)) from None


def _returned_by(function: Callable[..., object]) -> Any:
    """The type that a call of the function gives, or `Any` if it has no annotation."""
    if inspect.isclass(function):
        return function
    try:
        annotation = signature_of(function).return_annotation
    except ValueError:  # some built-in functions have no signature
        return Any
    return resolve(inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation), function)


class Results:
    """Writes and reads the results of one tracked task, and has the codecs for its steps, cursors and signals."""

    def __init__(self, job: str, function: Callable[..., object], registry: Registry) -> None:
        self._job = job
        self._registry = registry
        self._by_type: dict[Any, Codec] = {}
        self._by_function = weakref.WeakKeyDictionary[Any, Codec]()
        try:
            self._codec = Codec(job, _returned_by(function), registry)
        except _UNUSABLE as error:
            raise UsageError(
                f"{job} is tracked, so its result is stored, and its return annotation"
                f" {signature_of(function).return_annotation!r:.60} cannot be used. {_USABLE}"
            ) from error
        self.takes_none = self._fits_none()

    def _fits_none(self) -> bool:
        try:
            self._codec.write(None)
        except BadArguments:
            return False
        return True

    def write(self, result: object) -> str | None:
        """Encodes a result. Raises `BadArguments` if it cannot be stored."""
        if result is None and self.takes_none:
            return None
        try:
            return self._codec.write(result)
        except TooLarge as error:
            raise BadArguments(f"{self._job} has run, but its result {error}") from None
        except BadArguments as error:
            raise BadArguments(
                f"{self._job} has run, but its result cannot be stored. Return what its annotation says, or change that"
                f" ({error})"
            ) from None

    def read(self, text: str | None) -> Any:
        try:
            return None if text is None else self._codec.read(text)
        except BadArguments as error:
            raise BadArguments(
                f"A stored result no longer fits the return annotation of {self._job}: {error}"
            ) from None

    def codec_for_type(self, annotation: Any, what: str) -> Codec:
        """The codec for values of this type. `what` names them in an error."""
        with contextlib.suppress(KeyError, TypeError):  # an annotation need not be hashable
            return self._by_type[annotation]
        try:
            codec = Codec(self._job, annotation, self._registry)
        except _UNUSABLE as error:
            raise UsageError(f"The {what} is stored, and its type {annotation!r:.60} cannot be. {_USABLE}") from error
        if len(self._by_type) < _MOST_CODECS:
            with contextlib.suppress(TypeError):
                self._by_type[annotation] = codec
        return codec

    def codec_for_function(self, function: Callable[..., object], what: str) -> Codec:
        """The codec for what this function returns."""
        key = getattr(function, "__func__", function)
        with contextlib.suppress(KeyError, TypeError):  # not every callable can be hashed and weakly referred to
            return self._by_function[key]
        try:
            annotation = _returned_by(function)
        except _UNUSABLE as error:
            raise UsageError(f"The {what} is stored, and its return annotation cannot be used. {_USABLE}") from error
        codec = self.codec_for_type(annotation, what)
        with contextlib.suppress(TypeError):
            self._by_function[key] = codec
        return codec
