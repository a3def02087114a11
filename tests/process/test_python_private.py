"""The private names of the standard library that we use exist, and are missed loudly."""

import atexit
import gzip
import io
import logging
import sys
import threading
import weakref

import pytest

from actors.errors import UsageError
from actors.process import python_private


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (threading, "_shutdown"),
        (atexit, "_run_exitfuncs"),
        (atexit, "_clear"),
        (weakref.finalize, "_registry"),
        (sys, "_current_frames"),
    ],
)
def test_a_python_that_lacks_a_name_is_refused(monkeypatch, owner, name):
    with monkeypatch.context() as patch, pytest.raises(UsageError, match=rf"has no [\w.]+\.{name}, which"):
        patch.delattr(owner, name)
        python_private.check_names()


@pytest.mark.parametrize(("kind", "name"), [(threading.Thread, "_target"), (logging.Formatter, "_fmt")])
def test_a_python_whose_objects_lack_an_attribute_is_refused(monkeypatch, kind, name):
    with monkeypatch.context() as patch, pytest.raises(UsageError, match=rf"has no {kind.__name__}\.{name}, which"):
        patch.setattr(kind, "__init__", lambda *_, **__: None)
        python_private.check_names()


def test_the_names_hold_what_we_expect():
    assert python_private.module_of(threading.Thread(target=gzip.open)) == "gzip"
    assert python_private.format_of(logging.Formatter("%(name)s")) == "%(name)s"
    assert all(issubclass(kind, python_private.FILE_BASE) for kind in (io.TextIOWrapper, io.FileIO, gzip.GzipFile))
    assert not issubclass(dict, python_private.FILE_BASE)
