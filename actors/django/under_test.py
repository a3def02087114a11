"""Tells whether this process is running a project's tests, and which test it is in."""

import os
import sys
import threading
import traceback
from pathlib import Path

from actors.django import internals


def management_command() -> str | None:
    """The command that `manage.py`, `django-admin` or `python -m django` was started with."""
    if len(sys.argv) < 2:
        return None
    program = Path(sys.argv[0])
    is_djangos = program.name in ("manage.py", "django-admin") or program.parts[-2:] == ("django", "__main__.py")
    return sys.argv[1] if is_djangos else None


_IS_TEST_COMMAND = management_command() == "test"


def is_testing() -> bool:
    """Whether this process runs tests.

    Runners import the project before they set up Django's test environment, so `manage.py test` and pytest-django are
    also detected by other signs.
    """
    is_pytest_django = "pytest_django" in sys.modules and "PYTEST_VERSION" in os.environ
    return _IS_TEST_COMMAND or is_pytest_django or internals.is_test_environment_set_up()


def current_test() -> object:
    """A value that identifies the current test, and is the same on every thread."""
    import unittest

    main_frame = sys._current_frames().get(threading.main_thread().ident or 0)
    for frame, _ in traceback.walk_stack(main_frame):
        if frame.f_code.co_name == "run" and isinstance(test := frame.f_locals.get("self"), unittest.TestCase):
            return test
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]  # strips " (setup)" or " (call)"
