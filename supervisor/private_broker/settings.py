"""The private node's configuration, login and environment variables."""

import base64
import hashlib
import json
import os
from pathlib import Path

from actors.errors import UsageError
from supervisor.private_broker.ports import LOOPBACK
from supervisor.private_broker.programs import Programs

USER = "perennial"

# With this inetrc, the node makes no DNS lookups, so neither DNS nor the host's name can delay or break it.
INETRC = '{host, {127,0,0,1}, ["localhost"]}.\n{lookup, [file]}.\n'

# This is in Erlang's own format, so that the node need not translate a rabbitmq.conf as it boots.
BASE_CONFIG = """[{rabbit, [
  {load_definitions, "login.json"},
  {consumer_timeout, undefined},
  {log, [{file, [{level, info}, {size, 5000000}, {count, 1}]}]}
]}]."""


def login(password: str) -> str:
    """The JSON definitions of our user and vhost. The node loads them at every boot, so they survive a loss of data."""
    salt = os.urandom(4)
    hashed = base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()
    user = {"name": USER, "password_hash": hashed, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": ""}
    rights = {"user": USER, "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
    return json.dumps({"vhosts": [{"name": "/"}], "users": [user], "permissions": [rights]})


def environment(
    folder: Path, programs: Programs, name: str, *, amqp: int, distribution: int, epmd: int
) -> dict[str, str]:
    """The node's whole environment. Of the user's variables only PATH reaches it, and no file in /etc/rabbitmq does."""
    return {
        "PATH": f"{os.environ.get('PATH', os.defpath)}:{programs.epmd.parent}:{os.defpath}",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_CRASH_DUMP_SECONDS": "0",
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(epmd),
        "ERL_INETRC": str(folder / "inetrc"),
        # These also reach rabbitmqctl and the short-lived Erlang nodes that the server starts.
        "ERL_AFLAGS": "+fnu +sbwt none +sbwtdcpu none +sbwtdio none"
        " -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        # `-config` has a relative path, since these flags are split at spaces. Setting them also replaces the default
        # flags, which would pin schedulers to cores.
        "RABBITMQ_SERVER_ERL_ARGS": "+zdbbl 128000 -config base",
        "RABBITMQ_NODENAME": name,
        "RABBITMQ_NODE_IP_ADDRESS": LOOPBACK,
        "RABBITMQ_NODE_PORT": str(amqp),
        "RABBITMQ_DIST_PORT": str(distribution),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_CONFIG_FILES": str(folder / "conf.d"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
        "RABBITMQ_MNESIA_BASE": str(_safe_in_shell(folder) / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
        # Makes the start script exec the Erlang VM, so that signals and the exit status are the node's own.
        "RUNNING_UNDER_SYSTEMD": "true",
    }


def _safe_in_shell(folder: Path) -> Path:
    """Returns a path to the folder that has no apostrophe.

    RabbitMQ puts its data folder between single quotes in a shell command, and hangs if the path holds one.
    """
    if "'" not in str(folder):
        return folder
    if (alias := Path("/proc/self/cwd")).exists():  # the node runs in its folder
        return alias
    raise UsageError(f"RabbitMQ cannot run in {folder}, because of the apostrophe. Choose another with --state-dir")
