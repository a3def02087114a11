"""Turns `once_per=` into a function from a message's arguments to its key."""

from collections.abc import Callable, Mapping
from typing import Any

from actors.errors import UsageError, did_you_mean
from actors.rules.arguments import Signature, signature_of


def key_function(once_per: Any, signature: Signature, job: str) -> Callable[[Mapping[str, Any]], object]:
    parameters = signature.parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    if callable(once_per):
        wanted = signature_of(once_per).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted):
            return lambda given: once_per(**defaults | dict(given))
        names = [p.name for p in wanted if p.name in parameters or p.default is p.empty]
    elif isinstance(once_per, str):
        names = once_per.replace(",", " ").split()
    else:
        names = list(once_per) if isinstance(once_per, list | tuple) else []
    if not names and not callable(once_per):
        raise UsageError(f"once_per={once_per!r:.60} must be an argument's name, a list of names, or a function.")
    for name in names:
        if name not in parameters and not signature.takes_any:
            raise UsageError(
                f"once_per= uses {name!r}, which is not an argument of {job}. {did_you_mean(str(name), parameters)}"
            )

    def key(given: Mapping[str, Any]) -> object:
        values = {name: given[name] if name in given else defaults[name] for name in names}
        if callable(once_per):
            return once_per(**values)
        return values[names[0]] if len(names) == 1 else [values[name] for name in sorted(names)]

    return key
