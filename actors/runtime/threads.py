"""An actor's own threads. If one fails, the actor ends and is replaced: it never limps on."""

import os
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn


def spawn(name: str, function: Callable[..., object], *args: object) -> None:
    def run() -> None:
        try:
            function(*args)
        except BaseException:
            die()

    threading.Thread(target=run, name=name, daemon=True).start()


def die() -> NoReturn:
    try:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(os.EX_SOFTWARE)
