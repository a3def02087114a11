"""A handler's arguments as JSON, and back by its annotations."""

import inspect
import math
import sys
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from actors.errors import BadArguments, UsageError, did_you_mean
from actors.formats import Unreadable, decode

LARGEST = 8 * 2**20
DEEPEST = 100
_OBJECTS = msgspec.json.Decoder(dict[str, Any])


class Payload(NamedTuple):
    body: bytes  # plain JSON
    types: str | None = None  # what else is needed to bring the values back as they were


def encode(arguments: Mapping[str, Any]) -> Payload:
    try:
        body = msgspec.json.encode(arguments)
    except (TypeError, ValueError, OverflowError) as error:
        raise BadArguments(f"the arguments cannot be sent as JSON: {error}. Send an id or plain data.") from None
    except RecursionError:
        raise BadArguments(f"the arguments are nested more than {DEEPEST} deep. Flatten them.") from None
    check_limits(body)
    if b"null" in body:
        for level in _levels(msgspec.to_builtins(arguments)):
            if any(isinstance(value, float) and not math.isfinite(value) for value in level):
                raise BadArguments("the arguments hold NaN or infinity, which JSON lacks. Send None or text.")
    return Payload(body)


def check_limits(body: bytes) -> None:
    if len(body) > LARGEST:
        raise BadArguments(f"the arguments take {len(body):,} bytes, and the limit is 8 MiB. Send a reference to them.")
    if len(body) > DEEPEST and body.count(b"{") + body.count(b"[") > DEEPEST:
        for depth, level in enumerate(_levels(parse(body)), 1):
            if depth > DEEPEST and any(isinstance(value, dict | list) for value in level):
                raise BadArguments(f"the arguments are nested more than {DEEPEST} deep. Flatten them.")


def parse(body: bytes) -> dict[str, Any]:
    try:
        return decode(_OBJECTS, body)
    except Unreadable as error:
        raise BadArguments(f"the arguments are not a JSON object: {error}") from None


def _levels(value: object) -> typing.Iterator[list[object]]:
    level = [value]
    while level:
        yield level
        containers = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in containers if isinstance(each, _CONTAINERS) for item in each]


_CONTAINERS: tuple[type[typing.Iterable[object]], ...] = (list, tuple, type({}.values()))


def signature_of(function: Callable[..., object], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Works while annotations still name what is not defined, which Python allows without quotes from 3.14."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


class Signature:
    """The arguments that one handler takes."""

    def __init__(self, job: str, function: Callable[..., object], *, ignore_extra: bool) -> None:
        self._job, self._function, self._ignore_extra = job, function, ignore_extra
        parameters = signature_of(function).parameters.values()
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise UsageError(f"{job} takes {parameter} by position only. Arguments travel by name: give each one.")
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.parameters = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        self._by_position = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        self._optional = [name for name, p in self.parameters.items() if p.default is not p.empty]

    @cached_property
    def decoder(self) -> "msgspec.json.Decoder[Any]":
        """Built on first use, since annotations may name what the module defines further down."""
        try:
            hints = typing.get_type_hints(self._function, include_extras=True)
            fields: list[Any] = []
            for name, parameter in self.parameters.items():
                kind = hints.get(name, Any)
                if unsupported := _unsupported(msgspec.inspect.type_info(kind)):
                    raise TypeError(f"{name} is a {unsupported}, which JSON cannot carry")
                if parameter.default is None:
                    kind = typing.Optional[kind]  # noqa: UP045
                fields.append((name, kind) if parameter.default is parameter.empty else (name, kind, msgspec.UNSET))
            strict = not (self._ignore_extra or self.takes_any)
            return msgspec.json.Decoder(
                msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=strict)
            )
        except (NameError, TypeError) as error:
            raise UsageError(
                f"The annotations of {self._job} cannot be used to decode its arguments: {error}. Use plain data,"
                " dataclasses, datetime, Decimal or UUID, imported at run time."
            ) from None

    def decode(self, body: bytes, types: str | None = None) -> dict[str, Any]:
        if len(body) > DEEPEST:
            check_limits(body)
        try:
            arguments = msgspec.structs.asdict(decode(self.decoder, body))
        except Unreadable as error:
            raise self._misfit(body, error) from None
        for name in self._optional:
            if arguments[name] is msgspec.UNSET:
                del arguments[name]
        return parse(body) | arguments if self.takes_any else arguments

    def _misfit(self, body: bytes, error: Unreadable) -> BadArguments:
        given = parse(body)
        extra = [] if self._ignore_extra or self.takes_any else [name for name in given if name not in self.parameters]
        if extra:
            hint = did_you_mean(extra[0][:60], self.parameters) or "It takes none."
            return BadArguments(f"{self._job} has no argument {extra[0]!r:.60}. {hint}")
        return BadArguments(f"the arguments do not fit {self._job}: {error}")

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Payload:
        """Refuses what the handler would not get back as it was given."""
        named = dict(zip(self.parameters, args, strict=False))
        if len(args) > self._by_position or not named.keys().isdisjoint(kwargs):
            raise BadArguments(f"{self._job} was given too many arguments by position, or one of them twice.")
        named.update(kwargs)
        payload = encode(named)
        self.check_same(named, self.decode(*payload))
        return payload

    def check_same(self, given: Mapping[str, Any], decoded: Mapping[str, Any]) -> None:
        for name, value in decoded.items():
            if value != given[name]:
                raise BadArguments(
                    f"{self._job} would get {name}={value!r:.80} in place of {given[name]!r:.80}."
                    f" Send it as a {type(value).__name__}, or annotate {name} with the type that you send."
                )


def _unsupported(kind: msgspec.inspect.Type) -> str | None:
    return kind.cls.__name__ if isinstance(kind, msgspec.inspect.CustomType) and kind.cls is not object else None
