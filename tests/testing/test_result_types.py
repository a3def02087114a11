"""mypy knows the type of a tracked task's result."""

import shutil
import subprocess
import sys

from tests.lab.site import ROOT


def test_wait_and_status_give_the_handlers_return_type(tmp_path):
    shutil.copy(ROOT / "tests/testing/apps/result_types.py", tmp_path / "user.py")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "user.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
