"""`unit`: a systemd unit for this app and this interpreter."""

import getpass
import math
import os
import re
import sys
from argparse import Namespace
from pathlib import Path

from actors.errors import UsageError
from supervisor.commands.output import note
from supervisor.commands.running_app import load
from supervisor.commands.serve import configure
from supervisor.config import chosen_by_only
from supervisor.processes import loading

_UNIT = """\
# Save as /etc/systemd/system/perennial-{name}.service. It needs the user {user}, and a file that only root can
# read, {env_comment}, with a line such as AMQP_URL=amqp://USER:PASSWORD@HOST/VHOST

[Unit]
Description=Background jobs of {description}
Wants=network-online.target
After=network-online.target rabbitmq-server.service
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
WorkingDirectory={folder}
Environment={variables}
# Empty is an error, so a file without the URL cannot start a private broker.
Environment=AMQP_URL=
EnvironmentFile={env_file}
StateDirectory=perennial-{name}
StateDirectoryMode=0700
SyslogIdentifier=perennial-{name}

ExecStart={start}
ExecReload={check}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'

# Status 2 is a bad app or setting, which a restart cannot mend.
Restart=always
RestartSec=2
RestartPreventExitStatus=2
WatchdogSec=30
WatchdogSignal=SIGKILL
TimeoutStartSec=180
TimeoutStopSec={stop_timeout}
KillMode=mixed
OOMPolicy=continue

NoNewPrivileges=yes
PrivateTmp={private_tmp}
ProtectSystem=full
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
RestrictSUIDSGID=yes
RestrictRealtime=yes
LockPersonality=yes

[Install]
WantedBy=multi-user.target
"""


def unit(arguments: Namespace) -> int:
    _, app = load(arguments)
    config = configure(arguments)
    place, variable = loading.split_target(config.target)
    if loading.is_file(place):
        place = os.path.normpath(config.folder / Path(place).expanduser())
    python = Path(sys.executable)
    if python.is_relative_to(Path.cwd()):  # keep a `current` symlink in the venv's path, for later deploys
        python = config.folder / python.relative_to(Path.cwd())
    command = [str(python), "-m", "supervisor", f"{place}:{variable}" if variable else place]
    options = {
        "--only": config.only and ",".join(chosen_by_only(config.only, app)),
        "--grace": f"{config.grace:g}" if config.grace != 30 else None,
        "--max-actors": arguments.max_actors and config.max_actors,
        "--store-connections": arguments.store_connections and config.store_connections,
        "--metrics": arguments.metrics,
        "--web": arguments.web,
        "--log": arguments.log,
        "--log-level": arguments.log_level if arguments.log_level != "info" else None,
    }
    flags = [f"{option}={value}" for option, value in options.items() if value]
    name = re.sub(r"[^a-z0-9_-]", "-", app.name.lower())
    user = arguments.user or (getpass.getuser() if os.geteuid() else re.sub(r"^(?=[0-9-]|root$)", "app", name)[:31])
    if not re.fullmatch(r"[\w.][\w.-]*", user, re.ASCII):
        raise UsageError(f"--user {user!r:.60} is not a user's name.")
    env_file = str(config.folder / Path(arguments.env_file or f"/etc/perennial/{name}.env").expanduser())
    temporary = any(path.startswith(("/tmp/", "/var/tmp/")) for path in (*command, f"{config.folder}/"))
    variables = {"PWD": config.folder, "DJANGO_SETTINGS_MODULE": os.environ.get("DJANGO_SETTINGS_MODULE")}
    text = _UNIT.format(
        name=name,
        description=_plain(app.name),
        user=user,
        folder=_plain(str(config.folder)),
        variables=" ".join(_quoted(f"{name}={value}") for name, value in variables.items() if value),
        env_file=_plain(env_file),
        env_comment=env_file,
        start=_command([*command, *flags, *["--read-only"] * arguments.read_only]),
        check=_command([*command, "check"]),
        stop_timeout=math.ceil(config.grace) + 15,
        private_tmp="no" if temporary else "yes",  # a private /tmp would hide an app that lies in /tmp
    )
    if {"broker", "store", "state_dir"} & set(vars(arguments)):
        note(
            f"A unit holds no broker or store, and has its own state folder. Put AMQP_URL and STORE_URL in {env_file}."
        )
    print(text, end="")
    return 0


def _plain(text: str) -> str:
    if not text.isprintable() or text != text.rstrip("\\ "):
        raise UsageError(f"A unit cannot hold {text!r:.200}. Rename it, with no control character or odd ending.")
    return text.replace("%", "%%")


def _quoted(word: str) -> str:
    word = _plain(word)
    return word if re.fullmatch(r"[\w/.,:=%-]+", word) else '"{}"'.format(re.sub(r'(["\\])', r"\\\1", word))


def _command(words: list[str]) -> str:
    """Quotes a command for a unit file.

    `$` is escaped only in arguments, since systemd does not expand it in the path.
    """
    return " ".join([_quoted(words[0]), *(_quoted(word).replace("$", "$$") for word in words[1:])])
