"""Each test runs on this Python's Django. With `--slow` it also runs on Django 6, which needs Python 3.12."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.lab.site import ROOT


def _newer_python():
    found = [shutil.which(f"python3.{minor}") for minor in (14, 13, 12)]
    for python in (sys.executable, *found, *Path.home().glob(".pyenv/versions/*/bin/python")):
        check = [python, "-c", "import sys; exit(sys.version_info < (3, 12))"]
        if python and subprocess.run(check, capture_output=True).returncode == 0:
            return python
    pytest.skip("Django 6 needs Python 3.12 or later")


@pytest.fixture(scope="session")
def django_6(tmp_path_factory):
    folder = tmp_path_factory.mktemp("django6")
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    subprocess.run([_newer_python(), "-m", "venv", folder], check=True)
    needs += ["django>=6", "psycopg[binary]", "pytest", "pytest-django"]
    subprocess.run([folder / "bin/pip", "install", "-q", *needs], check=True)
    return str(folder / "bin/python")


@pytest.fixture(params=["installed", pytest.param("6", marks=pytest.mark.slow)])
def each_django(request, offline):
    if request.param == "6":
        offline.python_path = request.getfixturevalue("django_6")
