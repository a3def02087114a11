"""A run that swallows its timeout, for the apps beside this file."""

import contextlib
import time


def hang():
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(600)
