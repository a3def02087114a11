"""What commands share: loading the app, finding a job, reaching the broker and printing."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterable

import msgspec

from actors import App
from actors.broker.connection import Connection
from actors.broker.publisher import publisher_for
from actors.errors import UsageError
from actors.protocol.specs import AppSpec, JobSpec
from supervisor.config import find_job
from supervisor.processes import loading
from supervisor.view.text import safe


def load(arguments: Namespace, *, offline: bool = False) -> tuple[App, AppSpec]:
    """Loads the app.

    If that fails, the error suggests naming older code, except to an `offline` command, which is about this very code.
    """
    with contextlib.redirect_stdout(sys.stderr):  # what the app prints as it loads must not spoil --json
        try:
            return loading.load(arguments.app)
        except loading.BadApp as error:
            if offline:
                raise
            raise UsageError(f"{error} (To reach supervisors that run older code, name that code as APP.)") from None


def job_of_kind(name: str, app: AppSpec, *kinds: str, besides: Iterable[str] = ()) -> JobSpec:
    job = find_job(name, app, besides)
    if job.kind not in kinds:
        raise UsageError(f"{job.name} is a {job.kind}, and this command takes a {' or '.join(kinds)}.")
    return job


def connect(app: App) -> Connection:
    return publisher_for(app.settings).connector.connection()


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def answer(arguments: Namespace, as_json: object, as_text: str) -> None:
    if arguments.json:
        print_json(as_json)
    else:
        print(safe(as_text))


def note(text: str) -> None:
    print(safe(text), file=sys.stderr)
