"""How commands print. Results go to the standard output, and remarks to the standard error."""

import shutil
import sys
import textwrap
from argparse import Namespace

import msgspec

from supervisor.text import safe

_ARGUMENTS_BESIDE_REMARK = 60


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def answer(arguments: Namespace, as_json: object, as_text: str) -> None:
    """Prints the command's result, in the form that --json chooses."""
    if arguments.json:
        print_json(as_json)
    else:
        print(safe(as_text))


def print_wrapped(text: str, *, first: str = "", indent: int = 2) -> None:
    """Fits a paragraph to the terminal, without breaking a name or a command's option."""
    width = max(40, min(120, shutil.get_terminal_size().columns) - 1)
    wrapper = textwrap.TextWrapper(width, first, " " * indent, break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(safe(text)))


def print_indented(text: str, indent: str = "  ") -> None:
    """Prints text of several lines, such as a traceback. It prints nothing if the text is empty."""
    for line in text.splitlines():
        print(f"{indent}{safe(line)}")


def arguments_beside(arguments: str, remark: str) -> str:
    """A run's arguments for a row of a list, shortened if they share their cell with a remark such as an error."""
    if remark and len(arguments) > _ARGUMENTS_BESIDE_REMARK:
        return f"{arguments[: _ARGUMENTS_BESIDE_REMARK - 1]}…"
    return "" if arguments == "{}" else arguments


def note(*texts: str) -> None:
    for text in texts:
        print(safe(text), file=sys.stderr)


def given(arguments: Namespace, filters: type) -> dict[str, object]:
    """The command line's values for the fields of `filters`."""
    return {name: value for name, value in vars(arguments).items() if name in filters.__annotations__}
