"""`pause`, `resume`, `trigger` and `reset`."""

from argparse import Namespace

from supervisor.commands import running_app
from supervisor.commands.output import answer


def order(arguments: Namespace) -> int:
    with running_app.admin(arguments) as admin:
        result = getattr(admin, arguments.command)(arguments.job)
    answer(arguments, result, result.text)
    return 0
