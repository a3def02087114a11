"""`python manage.py perennial`, which replaces its process with the supervisor's command line."""

# mypy: disable-error-code="import-untyped"

import os
import sys
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser


class Command(BaseCommand):  # type: ignore[misc]
    help = "Runs the project's jobs, or a command such as `status`."

    def run_from_argv(self, argv: list[str]) -> None:
        parser = CommandParser(add_help=False, allow_abbrev=False, called_from_command_line=True)
        parser.add_argument("--settings")  # Django has already applied these two options
        parser.add_argument("--pythonpath")
        given, words = parser.parse_known_args(argv[2:])
        # Leave the working folder out of PYTHONPATH. The supervisor adds it afresh at each reload, in case a symlink to
        # it has moved.
        project = Path(argv[0]).absolute().parent
        is_elsewhere = (project / "manage.py").exists() and not project.samefile(".")
        paths = [given.pythonpath, str(project) if is_elsewhere else None, os.environ.get("PYTHONPATH")]
        if any(paths):
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, "-m", "supervisor", "actors.django.main", *words])

    def handle(self, *_: Any, **__: Any) -> None:
        raise CommandError("This command takes over its process. Run it as `python manage.py perennial`.")
