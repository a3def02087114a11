"""Shows when a deploy has changed how a task's keys are made, so that the keys of its waiting runs are made again."""

import dis
import inspect
from typing import Any


def key_fingerprint(per: Any) -> object:
    """Returns a fingerprint of a `per=` or `once_per=` option.

    A function's fingerprint covers the helpers that it calls by name, if they stand above it in the same module.
    """
    if isinstance(per, str | list | tuple):
        return sorted(per.replace(",", " ").split() if isinstance(per, str) else per)
    if not (code := getattr(per, "__code__", None)):
        return type(per).__name__
    words = set[str]()
    unread, seen = [code], {code}
    while unread:
        for instruction in dis.get_instructions(unread.pop()):
            value = instruction.argval
            words.add(_word_for(instruction))
            helper = per.__globals__.get(value) if instruction.opname == "LOAD_GLOBAL" else None
            if inspect.isfunction(helper) and helper.__globals__ is per.__globals__:
                value = helper.__code__
            if inspect.iscode(value) and value not in seen:
                seen.add(value)
                unread.append(value)
    return code.co_varnames[: code.co_argcount], sorted(words - {""})


def _word_for(instruction: dis.Instruction) -> str:
    """The name, constant or operator in an instruction, or "". The rest differs between versions of Python."""
    if instruction.opcode in dis.hasname:
        return str(instruction.argval)
    if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and isinstance(instruction.argval, str | int | float):
        return repr(instruction.argval)
    if instruction.opname == "COMPARE_OP":
        return str(instruction.argval)
    return instruction.argrepr if instruction.opname == "BINARY_OP" and instruction.argrepr != "[]" else ""
