"""The Django page's app, under a user's own Django tests."""

import os
import subprocess
import sys

from tests.lab.site import ROOT
from tests.test_manual import examples

SETTINGS = """
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "TEST": {"NAME": "test.db"}}}
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "accounts"]
"""

TEST = """
from django.contrib.auth.models import User
from django.test import TestCase

from accounts.jobs import app, register
from actors.testing import Sandbox

class Registering(TestCase):
    def test_a_new_user_is_welcomed(self):
        with Sandbox(app) as sandbox:
            with self.captureOnCommitCallbacks(execute=True):
                register("first")
            sandbox.drain()
        assert User.objects.count() == 1
"""


def test_jobs_run_within_a_test_cases_transaction(tmp_path):
    files = {example.partition("\n")[0].removeprefix("# "): example for example in examples("django.md")}
    (tmp_path / "accounts").mkdir()
    for name, text in (files | {"accounts/__init__.py": "", "settings.py": SETTINGS, "test_it.py": TEST}).items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", "django", "test", "--settings", "settings", "test_it"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Welcome, first" in done.stdout
