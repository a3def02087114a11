"""`dead groups`, `list`, `show`, `replay` and `drop`."""

import base64
import itertools
import textwrap
from argparse import Namespace
from collections.abc import Iterable
from typing import cast

import msgspec
from rich.cells import cell_len

from actors.errors import UsageError
from supervisor.admin.letters.choice import LetterFilters
from supervisor.admin.letters.letters import Letter
from supervisor.admin.pages import PAGE, Changed
from supervisor.commands import running_app
from supervisor.commands.output import answer, given, note, print_json
from supervisor.terminal.table import print_table
from supervisor.text import past, plural, safe, timestamp


def _filters(arguments: Namespace) -> LetterFilters:
    return cast(LetterFilters, given(arguments, LetterFilters))


def groups(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        found = admin.letters.groups(**_filters(arguments))
    note(*found.notes)
    if arguments.json:
        print_json(found.items)
    elif not found.items:
        print("No dead letters.")
    else:
        rows = [
            (each.id, each.job, f"{each.count:,}", f"{each.last:%Y-%m-%d %H:%M}", each.place or "-", each.error)
            for each in found.items
        ]
        print_table([("group", "job", "letters", "last (UTC)", "place", "latest error"), *rows], cut=True)
    return 0


def list_letters(arguments: Namespace) -> int:
    """Lists the letters, from the oldest. As text, it gives only the latest, unless it is asked for all."""
    is_all = arguments.all or (arguments.json and arguments.count is None)
    with running_app.admin(arguments) as admin:
        if is_all:
            _print(arguments, admin.letters.each(**_filters(arguments)), [job.name for job in admin.jobs()])
            return 0
        page = admin.letters.find(count=PAGE if arguments.count is None else arguments.count, **_filters(arguments))
    note(*page.notes)
    _print(arguments, reversed(page.items), [letter.job for letter in page.items])
    if page.next:
        note(f"These are the latest {len(page.items):,}. See `dead groups`, or add filters, --count or --all.")
    return 0


def _print(arguments: Namespace, letters: Iterable[Letter], jobs: list[str]) -> None:
    """Prints the letters without holding them all in memory. `jobs` set the width of their column."""
    letters = iter(letters)
    if not (first := next(letters, None)):
        print("[]" if arguments.json else "No dead letters.")
        return
    letters = itertools.chain([first], letters)
    if arguments.json:
        for index, letter in enumerate(letters):
            text = msgspec.json.format(msgspec.json.encode(letter)).decode()
            print(",\n" if index else "[\n", textwrap.indent(text, "  "), sep="", end="")
        print("\n]")
        return
    titles = ("id", "job", "died (UTC)", "attempts", "error")
    rows = ((each.id, each.job, timestamp(each.died), each.attempts, each.error) for each in letters)
    job_width = max(cell_len(safe(job)) for job in ("job", first.job, *jobs))
    print_table(itertools.chain([titles], rows), widths=(16, job_width, 19, 8), cut=True)


def show(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        letter = admin.letters.get(arguments.id)
    fields = msgspec.structs.asdict(letter)
    summary = {name: value for name, value in fields.items() if name not in ("body", "traceback", "headers", "types")}
    body = letter.body.decode(errors="backslashreplace")
    if arguments.json:
        rest = {"traceback": letter.traceback, "headers": letter.headers, "body": body}
        print_json(summary | rest | {"body_base64": base64.b64encode(letter.body).decode()})
        return 0
    headers = [(f"header {name}", value) for name, value in letter.headers.items()]
    print_table([*summary.items(), *headers, ("body", body)])
    print("", *map(safe, letter.traceback.splitlines()), sep="\n")
    return 0


def change(arguments: Namespace) -> int:
    verb = past(arguments.command)
    changed = Changed()

    def report() -> None:
        answer(arguments, {verb: changed.done}, f"{verb.capitalize()} {plural(changed.done, 'dead letter')}.")
        note(*changed.notes)

    with running_app.admin(arguments) as admin:
        try:
            getattr(admin.letters, arguments.command)(
                arguments.ids, all=arguments.all, into=changed, **_filters(arguments)
            )
        except UsageError:
            raise
        except BaseException:  # also after Ctrl-C, say how far it got
            report()
            raise
    report()
    return 1 if changed.left else 0
