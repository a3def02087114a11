"""The package as a user gets it: in a clean venv, with the checkout out of reach."""

import shutil
import subprocess
import sys
import urllib.request

import pytest

from supervisor.private_broker.ports import Port
from tests.lab.site import ROOT
from tests.lab.waiting import until

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet"]
TOKEN = "a-token-for-the-tests"
# Each page, with words that it must show of the example.
PAGES = {
    "/": "watch_load",
    "/jobs/watch_load": "<svg",
    "/runs": "watch_load",
    "/runs/running": "Running",
    "/runs/tracked": "store",
    "/failures": "Failures",
    "/schedules": "store",
}


def package_from(source, folder):
    """The URL of a wheel that is built from the working tree, or of the last commit."""
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "-w", folder, ROOT], check=True)
        return next(folder.glob("*.whl")).as_uri()
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this needs git, and a clone to install from")
    return f"git+{ROOT.as_uri()}".replace("://", "://localhost", 1)  # after `name @`, an older pip wants a host


def files_in(folder):
    return {file.relative_to(folder) for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"}


def fetch(port, path, token=TOKEN):
    request = urllib.request.Request(f"http://127.0.0.1:{port.number}{path}")
    request.add_header("Authorization", f"Bearer {token}")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return response.read().decode()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_example_and_its_web_view(offline, source):
    site = offline
    package = package_from(source, site.folder)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", site.folder / "venv"], check=True)
    site.python_path = site.folder / "venv" / "bin" / "python"
    install = [*PIP, "--python", site.python_path, "install", "--no-compile"]
    subprocess.run([*install, f"perennial-mq @ {package}"], check=True)
    shutil.copy(ROOT / "examples" / "tasks.py", site.folder)
    del site.env["PYTHONPATH"]
    port = Port()

    host = site.start(file="tasks.py")
    host.says("[watch_load] succeeded", timeout=90)
    refused = site.run("web", "--listen", str(port.number), file="tasks.py")
    assert (refused.returncode, "`web` extra" in refused.stderr) == (2, True), refused.stderr

    subprocess.run([*install, f"perennial-mq[web] @ {package}"], check=True)
    assert host.stop() == 0
    host = site.start("--web", str(port.number), file="tasks.py", WEB_TOKEN=TOKEN)
    host.says("serving http", timeout=90)
    host.says("[watch_load] succeeded", timeout=90)
    for path, words in PAGES.items():
        until(lambda path=path, words=words: words in fetch(port, path), what=f"{words!r} at {path}")
    assert 'name="token"' in fetch(port, "/login", token="")
    for asset in (ROOT / "supervisor" / "web" / "static").iterdir():
        assert fetch(port, f"/static/{asset.name}")
    assert host.stop() == 0
    assert "Traceback" not in "".join(line for line in host.log.splitlines() if "flaky_sync" not in line)
    port.release()

    (installed,) = site.folder.glob("venv/lib/*/site-packages/supervisor")
    assert (installed.parent / "actors" / "py.typed").exists()
    assert files_in(installed / "web") == files_in(ROOT / "supervisor" / "web")
    (installed / "supervisord.py").touch()
    assert "Give this one a venv of its own" in site.run("check", file="tasks.py").stderr
