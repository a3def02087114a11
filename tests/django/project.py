"""A Django project in a site's folder: the manual's, with what a test adds."""

import shlex
import subprocess
import textwrap
from pathlib import Path

from tests.test_manual import examples

# What the lines that a test types into `manage.py shell` may use.
SHELL_IMPORTS = """
import asyncio, os, time
from datetime import UTC, datetime, timedelta
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import User
from django.db import connection, connections, transaction
from actors import *
from actors.django import app, immediately
from tests.lab.probe import gate, mark
from tests.lab.waiting import until
from django.tasks import exceptions
from accounts.jobs import *
from accounts.tasks import *
"""
MAIN = "actors.django.main"


class Project:
    def __init__(self, site, database):
        self.site = site
        asked = subprocess.run([site.python_path, "-c", "import django; exit(django.VERSION >= (6,))"], check=False)
        self._tasks = "django.tasks" if asked.returncode else "django_tasks"
        site.env["DATABASE"] = str(database)
        self.append("manage.py", "manage")
        self.append("settings.py", "settings")
        self.add("accounts/__init__.py", "")

    def follow_the_manual(self, also=""):
        """An example's first line names its file. One such as `# settings.py, with X` is used only if `also` asks."""
        for example in examples("docs/reference/django.md"):
            name, _, condition = example.partition("\n")[0].removeprefix("# ").partition(", ")
            if condition in ("", also):
                self.add(name, example.replace('"shop"', f'"{self.site.name}"'))
        return self

    def add(self, name, text):
        path = Path(self.site.folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(self._spelled(text))

    def append(self, name, part):
        """Adds one of the modules in `apps` to the end of a file of the project."""
        self.add(name, (Path(__file__).parent / "apps" / f"{part}.py").read_text())

    def _spelled(self, text):
        return textwrap.dedent(text).replace("django.tasks", self._tasks)

    def manage(self, *words, **env):
        return self.site._run(["manage.py", *words], b"", env)

    def ok(self, *words, **env):
        done = self.manage(*words, **env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def shell(self, source, **env):
        script = f"exec({self._spelled(SHELL_IMPORTS) + self._spelled(source)!r}, {{}})"
        return self.ok("shell", "-v", "0", "-c", script, **env)

    def install(self, case):
        """Has Django import one of the modules in `cases` as it starts."""
        self.add("settings.py", f"PERENNIAL.setdefault('MODULES', []).append('tests.django.cases.{case}')\n")
        return self

    def call(self, case, *calls):
        return self.ok("shell", "-v", "0", "-c", "; ".join([f"from tests.django.cases.{case} import *", *calls]))

    def pytest(self, *cases):
        modules = [f"tests.django.cases.{case}" for case in cases]
        self.add("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE = settings\n")
        words = ["-m", "pytest", "-q", "-c", "pytest.ini", "--noconftest", "--pyargs", *modules]
        return self.site._run(words, b"", {}).stdout

    def start(self, *options):
        """`Site.start` gives `-m supervisor FILE`, which this drops."""
        under = ["sh", "-c", f'exec "$0" manage.py perennial {shlex.join(options)}']
        return self.site.start(under=under)
