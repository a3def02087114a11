"""Declares the commands and options of `python -m supervisor`, and parses its command line."""

import argparse
import importlib.util
import re
import sys
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from actors.errors import UsageError, did_you_mean

_DEFAULTS = {
    "json": False,
    "only": None,
    "grace": "30s",
    "max_actors": None,
    "store_connections": None,
    "reload": False,
    "metrics": None,
    "web": None,
    "read_only": False,
    "log": None,
    "log_level": "info",
}
_APP_HELP = "a file or a dotted module, with :NAME if it has several apps. Operators' commands also take the app's name"
_WITH_ACTIONS = ("dead", "runs", "schedules", "store")
_HINTS = {
    **dict.fromkeys(("reload", "restart"), "To load new code, send the supervisor SIGHUP, as `systemctl reload` does."),
    "stop": "To stop a supervisor, send it SIGTERM. To stop a job, use `pause`.",
    **dict.fromkeys(("run", "start", "worker"), "To run the app, give no command."),
}


class _Parser(argparse.ArgumentParser):
    commands: Collection[str]

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.suggest_on_error = False  # Python 3.15 would add a guess of its own, in a form that `error` cannot read

    def error(self, message: str) -> NoReturn:
        if choice := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            hint = _HINTS.get(choice[1].lower()) or did_you_mean(choice[1], re.findall("[a-z]+", choice[2]))
            message = f"{choice[1]!r} is not a choice here. {hint}"
        raise UsageError(f"{message.rstrip()}{'' if message.rstrip()[-1] in '.?' else '.'} See --help.")

    def options(self) -> set[str]:
        found = {option for action in self._actions for option in action.option_strings}
        for action in self._actions:
            if isinstance(action.choices, dict):
                found.update(*(parser.options() for parser in action.choices.values()))
        return found


def _plain(word: str) -> str:
    return word.strip().lower()


def _add_where(parser: _Parser) -> None:
    parser.add_argument(
        "--where", metavar="NAME=VALUE", action="append", help="only those with this argument, such as order.id=4711"
    )


def _add_run_filters(parser: _Parser) -> None:
    parser.add_argument("--job", help="only this task's")
    parser.add_argument(
        "--state", metavar="STATE,…", action="append", help="waiting, running, succeeded, dead, cancelled or expired"
    )
    parser.add_argument("--older-than", metavar="DURATION", help="only those sent at least this long ago")
    parser.add_argument("--newer-than", metavar="DURATION", help="only those sent at most this long ago")
    parser.add_argument("--count", metavar="N", type=int, help="at most this many, in the order of the list")


def _parser(*, with_commands: bool = True) -> _Parser:
    # These options may come before or after the command. They have no defaults here, since the command's parser would
    # overwrite a value given before the command with its default.
    common = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument(
        "--broker", metavar="URL", help="AMQP URLs, with commas between (AMQP_URL; default: a private node)"
    )
    common.add_argument("--state-dir", metavar="FOLDER", help="the state folder (STATE_DIRECTORY)")
    common.add_argument("--store", metavar="URL", help="a postgresql:// URL or a SQLite file (STORE_URL)")
    common.add_argument("--json", action="store_true", help="print JSON")
    running = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    running.add_argument("--only", metavar="JOB,…", action="append", help="run only these jobs")
    running.add_argument(
        "--grace", metavar="DURATION", help="how long runs may take to finish at a stop (default: 30s)"
    )
    running.add_argument(
        "--metrics", metavar="[HOST:]PORT", help="serve Prometheus metrics, on loopback unless HOST is given"
    )
    running.add_argument("--web", metavar="[HOST:]PORT", help="serve the web view, on loopback unless HOST is given")
    running.add_argument("--read-only", action="store_true", help="the web view can change nothing")
    running.add_argument(
        "--max-actors", metavar="N", help="the most actors on this host (MAX_ACTORS; default: by its memory)"
    )
    running.add_argument(
        "--store-connections",
        metavar="N",
        help="the most connections from this host to PostgreSQL (STORE_CONNECTIONS; default: 20)",
    )
    running.add_argument("--log", type=str.lower, choices=["plain", "json"], help="log lines, even on a terminal")
    running.add_argument(
        "--log-level", type=str.lower, choices=["debug", "info", "warning", "error"], help="default: info"
    )

    parser = _Parser(
        prog="python -m supervisor",
        usage="%(prog)s APP [COMMAND] [OPTIONS]",
        description="With no command, runs the app: a live view on a terminal, log lines otherwise.",
        epilog="SIGHUP loads new code, and SIGTERM stops gently. --version, alone, prints the release.",
        parents=[common, running],
    )
    parser.add_argument("app", metavar="APP", help=_APP_HELP)
    parser.add_argument("--reload", action="store_true", help="load the new code at each save, for development")
    parser.set_defaults(run="serve.serve")
    if with_commands:
        _add_commands(parser, common, running)
    return parser


def _add_commands(parser: _Parser, common: _Parser, running: _Parser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", prog="python -m supervisor APP")
    parser.commands = commands.choices

    def command(name: str, run: str, text: str, among: Any = commands, *more: _Parser) -> Any:
        added = among.add_parser(name, help=text, description=text, parents=[common, *more])
        added.set_defaults(run=run, command=name)
        return added

    command("check", "offline.check", "load the app and list its jobs")
    command("doctor", "doctor.doctor", "try the broker, the store and this host, and say what to change").add_argument(
        "--try-connections",
        action="store_true",
        help="open as many as one host needs, which for a moment could leave other apps none",
    )
    command("status", "status.status", "show every job on every host").add_argument(
        "--watch", action="store_true", help="keep it up to date"
    )
    _add_running_and_history(command)
    web = command("web", "web.web", "serve the web view")
    web.add_argument("--listen", metavar="[HOST:]PORT", required=True, help="on loopback unless HOST is given")
    web.add_argument("--read-only", action="store_true", default=argparse.SUPPRESS, help="it can change nothing")
    send = command("send", "send.send", "send a task or publish an event")
    send.add_argument("job", metavar="JOB", help="a task's or an event's name")
    send.add_argument("arguments", metavar="JSON", nargs="?", default="{}", help="an object; - reads JSON Lines")
    send.add_argument("--scope", help="whose work it is: the value of the header that App(scope=) names")
    _add_dead_commands(command)
    runs = command("runs", "", "list, show, cancel, retry, signal, drop or move tracked runs").add_subparsers(
        metavar="ACTION", required=True
    )
    listing = command("list", "runs.list_runs", "list runs: 50, unless --count is given", runs)
    _add_run_filters(listing)
    _add_where(listing)
    one = command("show", "runs.show_run", "show one run, with its arguments, steps and result, and why it waits", runs)
    signal = command("signal", "runs.signal", "give a run the value that it waits for in receive()", runs)
    for which in one, signal:
        which.add_argument("id", metavar="ID")
        which.add_argument("--job", help="which subscriber's run of an event")
    signal.add_argument("name", metavar="NAME")
    signal.add_argument("value", metavar="JSON", nargs="?", default="null", help="its value; null if none is given")
    for name, text in (
        ("cancel", "end runs that wait, and stop those that are running"),
        ("retry", "start ended runs again. Filters choose dead ones, unless --state is given"),
        ("drop", "delete ended runs. Filters choose dead ones, unless --state is given"),
    ):
        _add_run_filters(which := command(name, f"runs.{name}", text, runs))
        which.add_argument("ids", metavar="ID", nargs="*")
        which.add_argument("--all", action="store_true", help="with no filter")
        if name == "retry":
            which.add_argument("--afresh", action="store_true", help="forget their steps, cursors, waits and signals")
    move = command("move", "runs.move", "pass on the rows of a task that was renamed, or is no longer tracked", runs)
    move.add_argument("job", metavar="OLD", help="the name under which they are stored")
    move.add_argument("to", metavar="TASK", nargs="?", help="the task that is to run them (default: the same name)")
    schedules = command("schedules", "", "list, show or control stored schedules").add_subparsers(
        metavar="ACTION", required=True
    )
    listing = command("list", "schedules.list_schedules", "list schedules: 50, unless --count is given", schedules)
    listing.add_argument("--job", help="only this task's")
    listing.add_argument("--scope", help="only this scope's")
    listing.add_argument("--name", metavar="TEXT", help="only those whose name contains this")
    listing.add_argument(
        "--state", type=_plain, choices=["waiting", "running", "retrying", "paused", "stopped", "failing"]
    )
    listing.add_argument("--count", metavar="N", type=int, help="at most this many")
    one = command("show", "schedules.show_schedule", "show one schedule, with its arguments", schedules)
    one.add_argument("job", metavar="TASK")
    one.add_argument("name", metavar="NAME")
    one.add_argument("--scope", help="whose schedule, if several scopes have one of that name")
    for name, text in (
        ("pause", "start no more slots of these schedules"),
        ("resume", "undo a pause, or a Stop"),
        ("trigger", "run them now, without moving their slots"),
        ("remove", "delete them"),
    ):
        which = command(name, "schedules.change", text, schedules)
        which.add_argument("job", metavar="TASK")
        which.add_argument("names", metavar="NAME", nargs="*")
        which.add_argument("--all", action="store_true", help="all of this task's")
        which.add_argument("--scope", help="only this scope's")
    _add_store_commands(command)
    for name, what, text in (
        ("pause", "JOB", "stop starting a job's runs, on all hosts"),
        ("resume", "JOB", "undo a pause, or a loop's Stop"),
        ("trigger", "LOOP", "run a loop now, without moving its schedule"),
        ("reset", "LOOP", "forget a loop's record"),
    ):
        command(name, "orders.order", text).add_argument("job", metavar=what)
    upcoming = command("next", "offline.next_slots", "list a loop's next slots")
    upcoming.add_argument("job", metavar="LOOP")
    upcoming.add_argument("--after", metavar="TIME", help="ISO 8601; in the loop's zone unless it has an offset")
    upcoming.add_argument("--count", metavar="N", type=int, default=5)
    cursor = command("cursor", "cursor.cursor", "show or move a spare line's cursor")
    cursor.add_argument("job", metavar="SPARE_LINE")
    cursor.add_argument("position", metavar="POSITION", nargs="?", help="go on with the rows after this")
    tail = command("tail", "tail.tail", "follow the lifecycle feed")
    tail.add_argument("--job", metavar="JOB,…", action="append", default=[], help="only these jobs'")
    tail.add_argument("--event", metavar="EVENT,…", action="append", default=[], help="such as retried,dead")
    tail.add_argument("--host", default="", help="only this host's")
    tail.add_argument("--id", default="", help="only runs whose id begins so")
    purge = command("purge", "purge.purge", "drop the work that waits for a task")
    purge.add_argument("job", metavar="JOB")
    purge.add_argument("--yes", action="store_true", help="do it; without this, say what would be lost")
    command("clear", "clear.clear", "delete the queues that renamed or removed jobs have left").add_argument(
        "--yes", action="store_true", help="do it; without this, say what would be lost"
    )
    repair = command("repair", "repair.repair", "make broken or outdated queues again")
    repair.add_argument("--yes", action="store_true", help="do it; without this, say what would be lost")
    repair.add_argument(
        "--restarted", action="store_true", help="the broker has been restarted: also mend queues that do not run"
    )
    unit = command("unit", "unit.unit", "print a systemd unit for this app", commands, running)
    unit.add_argument("--user", help="who runs it (default: you or, for root, a user named after the app)")
    unit.add_argument("--env-file", metavar="FILE", help="where AMQP_URL is (default: /etc/perennial/APP.env)")


def _add_dead_commands(command: Callable[..., Any]) -> None:
    dead = command("dead", "", "group, list, show, replay or drop dead letters")
    actions = dead.add_subparsers(metavar="ACTION", required=True)
    groups = command("groups", "dead.groups", "count dead letters by job, exception and place in the code", actions)
    listing = command("list", "dead.list_letters", "list dead letters: the latest 50, or with --json all", actions)
    how_many = listing.add_mutually_exclusive_group()
    how_many.add_argument("--count", metavar="N", type=int, help="the latest so many")
    how_many.add_argument("--all", action="store_true", help="however many there are")
    command("show", "dead.show", "show one dead letter", actions).add_argument("id", metavar="ID")
    replay = command("replay", "dead.change", "run dead letters again, with all their attempts", actions)
    drop = command("drop", "dead.change", "delete dead letters", actions)
    for each in replay, drop:
        each.add_argument("ids", metavar="ID", nargs="*")
        each.add_argument("--all", action="store_true", help="with no filter")
    for each in groups, listing, replay, drop:
        each.add_argument("--job", help="only this job's")
        each.add_argument("--group", metavar="ID", help="only this group's; see `dead groups`")
        each.add_argument("--error", metavar="TEXT", help="only those whose error contains this")
        _add_where(each)
        each.add_argument("--older-than", metavar="DURATION", help="only those that died at least this long ago")
        each.add_argument("--newer-than", metavar="DURATION", help="only those that died at most this long ago")


def _add_running_and_history(command: Callable[..., Any]) -> None:
    running = command("running", "running.running", "list the runs under way on every host")
    running.add_argument("--stack", action="store_true", help="show where each is in its code")
    history = command("history", "history.history", "list the attempts and slots that have ended")
    for each, count in (running, 1000), (history, 50):
        each.add_argument("--job", help="only this job's")
        each.add_argument("--id", help="only the run whose id begins like this")
        each.add_argument("--count", metavar="N", type=int, default=count, help=f"at most this many (default: {count})")
    _add_where(history)
    history.add_argument(
        "--outcome",
        metavar="OUTCOME,…",
        action="append",
        help="such as succeeded, dead, missed, or failed for any failure",
    )
    history.add_argument("--newer-than", metavar="DURATION", help="only those that ended at most this long ago")
    history.add_argument("--older-than", metavar="DURATION", help="only those that ended at least this long ago")
    history.add_argument("--scope", help="only this scope's")


def _add_store_commands(command: Callable[..., Any]) -> None:
    store = command("store", "", "say what a copied, moved or lost store is to be")
    actions = store.add_subparsers(metavar="ACTION", required=True)
    disarm = command("disarm", "store.disarm", "delete a copy's work and pause its schedules, as for staging", actions)
    disarm.add_argument("--force", action="store_true", help="it looks like the real store, but is a snapshot of it")
    adopt = command("adopt", "store.adopt", "make a store that was moved or restored the real one", actions)
    for each in disarm, adopt:
        each.add_argument("--yes", action="store_true", help="do it; without this, say what would happen")
    command("acknowledge", "store.acknowledge", "accept the loss of a store that vanished or was replaced", actions)


def _plain_start(words: list[str]) -> argparse.Namespace | None:
    """Parses a command line that only runs an app, and returns None for any other.

    This lets a supervisor start without building the parsers of all the commands.
    """
    if not words or words[0].startswith("-") or {"-h", "--help"}.intersection(words):
        return None
    if words[0].isalpha() and not importlib.util.find_spec(words[0]):  # perhaps a command, put before the app
        return None
    try:
        return _parser(with_commands=False).parse_args(words, argparse.Namespace(**_DEFAULTS))
    except UsageError:
        return None


def parse(words: list[str]) -> argparse.Namespace:
    if arguments := _plain_start(words):
        return arguments
    parser, words = _parser(), list(words)
    if words == ["--version"]:
        from importlib.metadata import version

        print(f"Perennial {version('perennial-mq')}")
        sys.exit(0)
    if words and words[0] in parser.commands and not importlib.util.find_spec(words[0]):
        parser.error(f"The app comes before the command, as in: python -m supervisor tasks.py {words[0]}")
    if words[1:] and words[1].lower() in parser.commands and not words[0].startswith("-"):
        last = 3 if words[1].lower() in _WITH_ACTIONS else 2
        words[1:last] = [word if word.startswith("-") else word.lower() for word in words[1:last]]
    for word in words:
        if word.startswith("--") and (option := word.partition("=")[0]) not in {"--", *parser.options()}:
            parser.error(f"There is no option {option}. {did_you_mean(option, parser.options())}")
    return parser.parse_args(words, argparse.Namespace(**_DEFAULTS))
