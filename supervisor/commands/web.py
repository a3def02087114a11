"""`web`: serves the web view."""

import os
from argparse import Namespace

from setproctitle import setproctitle

from supervisor.commands import running_app
from supervisor.config import address
from supervisor.monitoring import logs
from supervisor.web.options import WebOptions, check_installed


def web(arguments: Namespace) -> int:
    options = WebOptions(*address(arguments.listen, "--listen"), read_only=arguments.read_only)
    check_installed()
    from supervisor.web.server import serve  # optional: Flask and Waitress

    admin = running_app.admin(arguments)
    os.environ["SPT_NOENV"] = "1"  # keeps `setproctitle` from overwriting the environment
    setproctitle(f"perennial web {admin.name}")  # this also hides a password in --broker from `ps`
    logs.set_up(json=arguments.json, level=arguments.log_level)
    serve(admin, options)
    return 0
