"""`status`: every job on every host."""

import shutil
import time
from argparse import Namespace

from rich.console import Console, Group
from rich.live import Live

from supervisor.admin.admin import Admin
from supervisor.commands import running_app
from supervisor.commands.output import print_json
from supervisor.terminal.status import render


def status(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        return _show(admin, arguments)


def _show(admin: Admin, arguments: Namespace) -> int:
    console = Console(highlight=False)
    width = console.width if console.is_terminal else max(120, shutil.get_terminal_size().columns)
    if arguments.watch and console.is_terminal and not arguments.json:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                live.update(Group(*render(admin.status(), console.width)), refresh=True)
                time.sleep(1)
    while True:
        found = admin.status()
        if arguments.json:
            print_json(found)
        else:
            console.print(*render(found, width), sep="\n", soft_wrap=True)
        if not arguments.watch:
            return 0 if found.healthy else 1
        console.file.flush()
        time.sleep(1)
