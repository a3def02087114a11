"""`dead list`, `show`, `replay` and `drop`."""

import base64
import itertools
import textwrap
from argparse import Namespace
from typing import Any

import msgspec
from rich.cells import cell_len

from actors import DeadLetter
from actors.errors import PerennialError, UsageError
from supervisor.commands import running_app
from supervisor.commands.dead.choice import Choice, Letters, Tally
from supervisor.commands.dead.in_store import StoredLetters
from supervisor.commands.dead.places import find_places
from supervisor.commands.dead.spool import Spool
from supervisor.commands.output import answer, note, print_json
from supervisor.terminal.table import print_table
from supervisor.text import plural, safe


def _find(arguments: Namespace, ids: list[str], job: str | None) -> tuple[Choice, list[Letters]]:
    app, spec = running_app.find(arguments)
    choice = Choice(spec, ids, job)
    places = find_places(app, spec)
    choice.complete_ids(places)
    return choice, places


def _check(choice: Choice, places: list[Letters]) -> None:
    """Raises if the command line names a job or an id that was not found."""
    for place in places:
        for id in choice.missing:
            if isinstance(place, StoredLetters) and (why := place.why_no_letter(choice, id)):
                raise PerennialError(why)
    choice.check()


def _summary(letter: DeadLetter) -> dict[str, Any]:
    return {
        name: value
        for name, value in msgspec.structs.asdict(letter).items()
        if name not in ("body", "traceback", "headers", "types")
    }


def list_letters(arguments: Namespace) -> int:
    """Lists the dead letters.

    It reads them all before it prints any, so that a pager cannot keep other commands waiting for the queue.
    """
    choice, places = _find(arguments, [], arguments.job)
    jobs = {"job"}  # the title and the values of the job column, to find its width

    def see(letter: DeadLetter) -> None:
        if choice.select(letter):
            jobs.add(safe(letter.job))
            summaries.add(letter.id, msgspec.json.encode(_summary(letter)), letter.died.timestamp())

    with Spool() as summaries:
        for place in places:
            place.look(choice, see)
        choice.check()
        if not summaries:
            print("[]" if arguments.json else "No dead letters.")
        elif arguments.json:
            _print_array(summaries)
        else:
            _print_rows(summaries, max(map(cell_len, jobs)))
    return 0


def _print_array(summaries: Spool) -> None:
    for index, summary in enumerate(summaries):
        print(",\n" if index else "[\n", textwrap.indent(msgspec.json.format(summary).decode(), "  "), sep="", end="")
    print("\n]")


def _print_rows(summaries: Spool, job_width: int) -> None:
    titles = ("id", "job", "died (UTC)", "attempts", "error")
    rows = (
        (each["id"], each["job"], each["died"][:19].replace("T", " "), each["attempts"], each["error"])
        for each in map(msgspec.json.decode, summaries)
    )
    print_table(itertools.chain([titles], rows), widths=(16, job_width, 19, 8), cut=True)


def _latest(choice: Choice, place: Letters) -> DeadLetter | None:
    latest = list[DeadLetter]()

    def see(letter: DeadLetter) -> None:
        if choice.select(letter):
            latest[:] = [max([letter, *latest], key=lambda each: each.died.timestamp())]

    place.look(choice, see)
    return place.whole(latest[0]) if latest else None


def show(arguments: Namespace) -> int:
    choice, places = _find(arguments, [arguments.id], None)
    found = [letter for place in places if (letter := _latest(choice, place))]
    _check(choice, places)
    if not found:
        raise PerennialError("That letter has just been replayed or dropped.")
    letter = max(found, key=lambda each: each.died.timestamp())
    body = letter.body.decode(errors="backslashreplace")
    if arguments.json:
        print_json(
            _summary(letter)
            | {
                "traceback": letter.traceback,
                "headers": letter.headers,
                "body": body,
                "body_base64": base64.b64encode(letter.body).decode(),
            }
        )
        return 0
    headers = [(f"header {name}", value) for name, value in letter.headers.items()]
    print_table([*_summary(letter).items(), *headers, ("body", body)])
    print("", *map(safe, letter.traceback.splitlines()), sep="\n")
    return 0


def drop(arguments: Namespace) -> int:
    return _drop_or_replay(arguments, "dropped")


def replay(arguments: Namespace) -> int:
    return _drop_or_replay(arguments, "replayed")


def _drop_or_replay(arguments: Namespace, verb: str) -> int:
    if not (arguments.ids or arguments.job or arguments.all) or (arguments.all and arguments.ids):
        raise UsageError(f"Say which letters to {arguments.command}: their ids, --job JOB, or --all.")
    choice, places = _find(arguments, arguments.ids, arguments.job)
    tally = Tally()
    try:
        for place in places:
            act = place.drop if verb == "dropped" else place.replay
            act(choice, tally)
    finally:
        answer(arguments, {verb: tally.done}, f"{verb.capitalize()} {plural(tally.done, 'dead letter')}.")
    _check(choice, places)
    for job, number in tally.kept.items():
        kept_of = f"{plural(number, 'letter')} of {job!r}"
        note(f"Kept {kept_of}: no job of this app can run them. Bring it back, or drop them.")
    return 1 if tally.kept else 0
