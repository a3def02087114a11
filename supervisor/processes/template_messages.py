"""What a template process tells its supervisor."""

import msgspec

from actors.protocol.specs import AppSpec

ID_SIZE = 16  # bytes in a request to fork, which is the new actor's id. Its descriptors are attached to it
IMPORT_FAILED = 2  # the exit status of a template or an actor that could not load the app
PROTOCOL = 7  # the version of the messages on the pipes. A reload may load another version of Perennial


class Loaded(msgspec.Struct, tag=True):
    app: AppSpec
    files: list[str]
    # Why it is not safe to fork after importing the app, or empty. Its name on the pipe is "hazard".
    fork_problem: str = msgspec.field(name="hazard")
    size: int = 0  # the resident memory of a process that has imported the app
    protocol: int = PROTOCOL


class Failed(msgspec.Struct, tag=True):
    error: str
    files: list[str]


class Forked(msgspec.Struct, tag=True):
    id: str
    pid: int


class Exited(msgspec.Struct, tag=True):
    id: str
    status: int


class Suspended(msgspec.Struct, tag=True):
    """Some actor may have been suspended."""


News = Loaded | Failed | Forked | Exited | Suspended
