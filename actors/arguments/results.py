"""Encodes a handler's result as text, and decodes it.

The code for arguments does the work: the result is treated as one argument, typed by the return annotation.
"""

import inspect
from collections.abc import Callable
from typing import Any

from actors.arguments.annotations import resolve, signature_of
from actors.arguments.custom import Registry
from actors.arguments.signature import Signature
from actors.errors import BadArguments, UsageError

LARGEST = 2**20


class Results:
    """Writes and reads the results of one tracked task."""

    def __init__(self, job: str, function: Callable[..., object], registry: Registry) -> None:
        annotation = signature_of(function).return_annotation
        self._job = job

        def holder(result: Any) -> None: ...

        try:
            parameter = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
            holder.__annotations__ = {"result": resolve(parameter, function)}
            self._signature = Signature(job, holder, registry, ignore_extra=False)
            _ = self._signature.decoder
        except (NameError, AttributeError, SyntaxError, TypeError, UsageError) as error:
            raise UsageError(
                f"{job} is tracked, so its result is stored, and its return annotation {annotation!r:.60} cannot be"
                " used. Use plain data, a dataclass, a pydantic model or a registered type, imported at run time."
            ) from error
        self.takes_none = self._fits_none()

    def _fits_none(self) -> bool:
        try:
            self._signature.encode((None,), {})
        except BadArguments:
            return False
        return True

    def write(self, result: object) -> str | None:
        """Encodes a result as a line of JSON. Raises `BadArguments` if the result cannot be stored.

        If JSON would lose a type, such as UUID, a second line holds the `types` header.
        """
        if result is None and self.takes_none:
            return None
        try:
            body, types = self._signature.encode((result,), {})
        except BadArguments as error:
            cause = str(error).replace(f"the arguments do not fit {self._job}: in result, ", "")
            raise BadArguments(
                f"{self._job} has run, but its result cannot be stored. Return what its annotation says, or change that"
                f" ({cause.replace('the arguments', 'its values').rstrip('.')})"
            ) from None
        if len(body) > LARGEST:
            raise BadArguments(
                f"{self._job} has run, but its result takes {len(body):,} bytes, and the limit is 1 MiB. Store it"
                " elsewhere, and return a reference to it"
            )
        return f"{body.decode()}\n{types}" if types else body.decode()

    def read(self, text: str | None) -> Any:
        if text is None:
            return None
        body, _, types = text.partition("\n")
        try:
            return self._signature.decode(body.encode(), types or None)["result"]
        except BadArguments as error:
            cause = str(error).partition("in result, ")[2] or error
            raise BadArguments(
                f"A stored result no longer fits the return annotation of {self._job}: {cause}"
            ) from None
