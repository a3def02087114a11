"""`store`: an operator's decisions about a store that is a copy, has moved, or has been lost."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator

from actors.definitions import AppDefinition
from actors.errors import PerennialError
from actors.store import copies, losses
from actors.store.copies import Work
from actors.store.database import Database, check, label
from actors.store.formats import STEPS
from actors.store.identity import DISARMED
from actors.store.migrations import format_and_id, has_current_tables, migrate
from actors.store.store import GuardedStore
from supervisor.admin.access import Access
from supervisor.commands import running_app
from supervisor.commands.output import note, print_json, print_wrapped
from supervisor.text import plural

_DRY_RUN = "Nothing was changed. Add --yes to go ahead."


@contextlib.contextmanager
def _existing(app: AppDefinition) -> Iterator[tuple[Database, int, str]]:
    """Opens a store that exists already, and yields it with its format version and its id. It creates nothing."""
    check(location := app.settings.store())
    with contextlib.closing(Database(location, app.name)) as db:
        version, id = format_and_id(db)
        if not version:
            raise _no_store(location)
        yield db, version, id


def _hosts_working_on(app: AppDefinition, id: str) -> list[tuple[str, str]]:
    """The hosts that are working on a store with this id, each with its name for that store."""
    with Access(app) as access:
        return [
            (report.host, store.label)
            for report in access.fleet.recent().reports
            if (store := report.letter_store) and store.id == id and not store.is_away
        ]


def _no_store(location: str) -> PerennialError:
    return PerennialError(f"There is no store at {label(location)}. Check --store or STORE_URL.")


def _show(arguments: Namespace, as_json: dict[str, object], text: str) -> int:
    if arguments.json:
        print_json(as_json)
    else:
        print_wrapped(text, indent=0)
    return 0


def _in_words(work: Work) -> tuple[str, str, str]:
    return (
        plural(work.runs, "unfinished run"),
        plural(work.schedules, "schedule"),
        plural(work.outbox, "unsent message"),
    )


def disarm(arguments: Namespace) -> int:
    app, _ = running_app.find(arguments)
    with _existing(app) as (db, version, id):
        where = label(db.location)
        is_current = version == len(STEPS)
        if not (is_current and copies.standing(db).is_copy):
            if id.startswith(DISARMED) and not arguments.force:  # so that a script may be run again
                return _show(arguments, {"disarmed": False}, f"{where} has been disarmed before. Nothing was changed.")
            _check_that_it_may_be_forced(app, where, id, force=arguments.force)
        if not (is_current or arguments.yes):
            _show(arguments, {"disarmed": False}, f"Would upgrade {where}, delete its work and pause its schedules.")
            note(_DRY_RUN)
            return 0
        if not is_current:
            migrate(db)
        work = copies.disarm(db) if arguments.yes else copies.count_work(db)
        if arguments.yes:  # remember this store, so that the one that it replaces is not reported as lost
            losses.remember(app.name, db.location, copies.standing(db).id)
    runs, schedules, outbox = _in_words(work)
    delete, pause = ("Deleted", "paused") if arguments.yes else ("Would delete", "pause")
    text = f"{delete} {runs} and {outbox}, and {pause} {schedules}, of all the apps in {where}."
    _show(arguments, {"disarmed": arguments.yes} | work._asdict(), text)
    if not arguments.yes:
        note(_DRY_RUN)
    return 0


def _check_that_it_may_be_forced(app: AppDefinition, where: str, id: str, *, force: bool) -> None:
    if not force:
        raise PerennialError(
            f"{where} looks like the real store, so nothing was changed. A disk's snapshot, a base backup or a copy of"
            " an earlier release's store looks so too. If it is one of those, add --force."
        )
    for host, theirs in _hosts_working_on(app, id):
        if theirs == where:
            raise PerennialError(f"The supervisor on {host} is working on {where}, so nothing was changed. Stop it.")


def adopt(arguments: Namespace) -> int:
    app, _ = running_app.find(arguments)
    with _existing(app) as (db, version, id):
        where = label(db.location)
        if version < len(STEPS) or not copies.standing(db).is_copy:
            return _show(arguments, {"adopted": False}, f"{where} is the real store already. Nothing was changed.")
        if working := _hosts_working_on(app, id):
            host, theirs = working[0]
            raise PerennialError(
                f"The supervisor on {host} is still working on the original, at {theirs}, so all work would run twice."
                " Stop it first. If this store is only a copy, use `store disarm`."
            )
        work = copies.count_work(db)
        if arguments.yes:
            copies.adopt(db)
    runs, schedules, outbox = _in_words(work)
    text = f"{where} {'is now' if arguments.yes else 'would be'} the real store, with {runs}, {schedules} and {outbox}."
    _show(arguments, {"adopted": arguments.yes} | work._asdict(), text)
    if not arguments.yes:
        note(_DRY_RUN)
    return 0


def acknowledge(arguments: Namespace) -> int:
    app, _ = running_app.find(arguments)
    check(location := app.settings.store())
    with contextlib.closing(Database(location, app.name)) as db:
        # Refuse a missing store, unless this host has used one here before. In that case the missing store is the loss
        # to acknowledge, and an empty one is created below.
        if not (has_current_tables(db) or losses.remembered(app.name, location)):
            raise _no_store(location)
    with contextlib.closing(GuardedStore(location, app.name)) as store:
        count = losses.acknowledge(store)
    text = f"The loss is acknowledged, and {label(location)} is the store." if count else "No loss is known."
    return _show(arguments, {"acknowledged": count}, text)
