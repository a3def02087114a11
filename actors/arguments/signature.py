"""Encodes and decodes all of a handler's arguments. The fast path is one call of msgspec in each direction."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import msgspec

from actors.arguments import shapes
from actors.arguments.annotations import resolve, signature_of
from actors.arguments.body import DEEPEST, SCALARS, Payload, check_limits, parse, write
from actors.arguments.custom import Registry, build_from_json, simplify, with_models_dumped
from actors.arguments.parameter import Parameter, raw_fields
from actors.errors import BadArguments, UsageError, did_you_mean
from actors.formats import Unreadable, decode
from actors.masking import Mask, mask_error


def encode(fields: Mapping[str, Any], registry: Registry) -> Payload:
    """Encodes an event's fields.

    Subscribers' annotations in other services are unknown, so the `types` header lists every type that JSON loses.
    """
    body = write(fields)
    if body and (SCALARS.issuperset(map(type, fields.values())) or parse(body) == fields):
        return Payload(body)
    body, found = shapes.split(fields, registry)
    return Payload(body, shapes.write_header(found))


class Signature:
    """The arguments that one handler takes from a message."""

    secret: tuple[str, ...] = ()  # the names in the job's `secret=`, whose values an error must not quote

    def __init__(
        self, job: str, function: Callable[..., object], registry: Registry, *, ignore_extra: bool, supplied: Any = ()
    ) -> None:
        self._job = job
        self._function = function
        self._registry = registry
        self._ignore_extra = ignore_extra
        declared = signature_of(function).parameters
        self._supplied = _supplied_names(supplied, declared, job)
        if isinstance(inner := inspect.unwrap(function), partial):
            self._supplied |= inner.keywords.keys()
        parameters = [parameter for name, parameter in declared.items() if name not in self._supplied]
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise UsageError(f"{job} takes {parameter} by position only. Arguments travel by name: give each one.")
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.parameters = {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        self._by_position = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        self._optional = [name for name, p in self.parameters.items() if p.default is not p.empty]

    @cached_property
    def _typed(self) -> dict[str, Parameter]:
        """A `Parameter` for each name.

        They are built at first use, since an annotation may name a class that is defined or registered after the job.
        """
        typed = {}
        for name, parameter in self.parameters.items():
            try:
                typed[name] = Parameter(resolve(parameter, self._function), self._registry)
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                raise UsageError(
                    f"The annotations of {self._job} cannot be used to decode {name}: {str(error).rstrip('.')}. Use"
                    " plain data, dataclasses, pydantic models or a type given to app.register_type(), imported at run"
                    f" time. If no sender gives {name}, declare the job with supplied={name!r}."
                ) from None
        return typed

    @cached_property
    def decoder(self) -> "msgspec.json.Decoder[Any]":
        fields: list[Any] = [
            (name, typed.annotation, msgspec.UNSET) if name in self._optional else (name, typed.annotation)
            for name, typed in self._typed.items()
        ]
        strict = not (self._ignore_extra or self.takes_any)
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=strict)
        return msgspec.json.Decoder(struct, dec_hook=partial(build_from_json, self._registry))

    @cached_property
    def _checks(self) -> dict[str, Callable[[Any, Any], bool]]:
        """Comparison functions, by argument, for the types where `==` can miss a change, such as a lost time zone."""
        return {name: typed.is_same for name, typed in self._typed.items() if typed.needs_more_than_equality}

    def decode(self, body: bytes, types: str | None = None) -> dict[str, Any]:
        if len(body) > DEEPEST:
            check_limits(body)
        if types:
            return self._decode_each(body, types)
        try:
            arguments = msgspec.structs.asdict(decode(self.decoder, body))
        except Unreadable:
            return self._decode_each(body, None)
        for name in self._optional:
            if arguments[name] is msgspec.UNSET:
                del arguments[name]
        return self._extra(parse(body)) | arguments if self.takes_any else arguments

    def _extra(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments that a handler with `**kwargs` may get: all but those that a decorator supplies."""
        if self._supplied:
            self._check_names(given)
            return {name: value for name, value in given.items() if name not in self._supplied}
        return given

    def _decode_each(self, body: bytes, types: str | None) -> dict[str, Any]:
        """Decodes the arguments one at a time.

        This is slower than one call of msgspec, but it can apply the `types` header, and name the argument in an error.
        """
        plain = parse(body)
        found = shapes.read_header(types) if types else {}
        self._check_names(plain)
        arguments = {}
        raw = raw_fields(body)
        for name in self._extra(plain) if self.takes_any else [name for name in plain if name in self.parameters]:
            arguments[name] = self._decode_one(name, raw[name], found.get(name))
        return arguments

    def _decode_one(self, name: str, raw: msgspec.Raw, shape: Any) -> Any:
        try:
            return self._parameter(name).decode(raw, shape, skip_unregistered=self._ignore_extra)
        except Unreadable as error:
            raise BadArguments(f"the arguments do not fit {self._job}: in {name:.60}, {error}") from None

    def _parameter(self, name: str) -> Parameter:
        return self._typed.get(name) or Parameter(Any, self._registry)

    def _check_names(self, given: Mapping[str, Any]) -> None:
        """Raises `BadArguments` for an unknown argument or a missing one."""
        for name in () if self._ignore_extra else given:
            if name in self._supplied:
                raise BadArguments(f"{self._job} has {name} supplied by a decorator or a partial. Do not send it.")
            if name not in self.parameters and not self.takes_any:
                hint = did_you_mean(name[:60], self.parameters) or "It takes none."
                raise BadArguments(f"{self._job} has no argument {name!r:.60}. {hint}")
        for name in self.parameters:
            if name not in given and name not in self._optional:
                fix = "Send it."
                if hasattr(self._function, "__wrapped__"):
                    fix += f" If a decorator supplies it, declare the job with supplied={name!r}."
                raise BadArguments(f"the arguments do not fit {self._job}: {name} is missing. {fix}")

    def by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = dict(zip(self.parameters, args, strict=False))
        if len(args) > self._by_position or not named.keys().isdisjoint(kwargs):
            raise BadArguments(f"{self._job} was given too many arguments by position, or one of them twice.")
        named.update(kwargs)
        return named

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Payload:
        """Encodes a call's arguments. Raises `BadArguments` unless the handler would get back what was given."""
        named = self.by_name(args, kwargs)
        try:
            body = self._encode_at_once(named)
            return Payload(body) if body else self._encode_each(named)
        except BadArguments as error:
            mask_error(error, named, self.secret)
            raise

    def _encode_at_once(self, named: dict[str, Any]) -> bytes | None:
        """The fast path, for arguments that come back the same from plain JSON. It returns None for any others."""
        if body := write(named):
            return body if self._all_same(named, self.decode(body)) else None
        with contextlib.suppress(BadArguments, ValueError):  # `_encode_each` gives the better message
            plain = {name: with_models_dumped(self._registry, value) for name, value in named.items()}
            if (body := write(plain)) and self._all_same(named, self.decode(body)):
                return body
        return None

    def _encode_each(self, named: dict[str, Any]) -> Payload:
        """Encodes arguments that did not survive as plain JSON, and adds a `types` header.

        The header describes an argument only if that changes the value that the handler gets.
        """
        named = {name: self._parameter(name).listed(value) for name, value in named.items()}
        body, found = shapes.split(named, self._registry)
        decoded = self.decode(body)
        raw = raw_fields(body)
        needed = {}
        for name in [name for name in found if name in decoded]:
            is_same = self._parameter(name).is_same
            if not is_same(named[name], decoded[name]):
                restored = self._decode_one(name, raw[name], found[name])
                if not is_same(restored, decoded[name]):
                    decoded[name] = restored
                    needed[name] = found[name]
        self.check_same(named, decoded)
        return Payload(body, shapes.write_header(needed))

    def simplify(self, value: object) -> object:
        """Converts a value of a class that msgspec does not know into the form in which it is sent."""
        return simplify(self._registry, value)

    def _all_same(self, given: Mapping[str, Any], decoded: Mapping[str, Any]) -> bool:
        checks = self._checks
        try:
            for name, value in decoded.items():
                if (not checks[name](given[name], value)) if name in checks else value != given[name]:
                    return False
        except Exception:  # some values, such as NumPy arrays, raise when they are compared in this way
            return False
        return True

    def check_same(self, given: Mapping[str, Any], decoded: Mapping[str, Any]) -> None:
        """Raises `BadArguments` if the handler would get a value that differs from the given one."""
        if self._all_same(given, decoded):
            return
        for name, value in decoded.items():
            if difference := self._parameter(name).difference(given[name], value):
                sent, got = difference
                # Mask before cutting. `got` is in the mask too, since it is the same secret in another form.
                mask = Mask(names=self.secret, arguments={name: [given[name], value]})
                raise BadArguments(
                    f"{self._job} would get {mask.text(repr(got)):.80} in place of {mask.text(repr(sent)):.80}, in"
                    f" {name}. Send it as a {type(got).__name__}, or annotate {name} with the type that you send."
                )


def _supplied_names(supplied: Any, declared: Mapping[str, object], job: str) -> set[str]:
    names = supplied.replace(",", " ").split() if isinstance(supplied, str) else supplied
    if not isinstance(names, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"supplied={supplied!r:.60} must be an argument's name, or a list of names.")
    for name in names:
        if name not in declared:
            raise UsageError(
                f"supplied= has {name!r}, which is not an argument of {job}. {did_you_mean(name, declared)}"
            )
    return set(names)
