"""A supervisor with its live view, in a real terminal."""

import shlex
import subprocess
import sys

from tests.lab.waiting import until


class Terminal:
    def __init__(self, site, *options, columns=80, lines=24):
        self._site = site
        run = shlex.join([sys.executable, "-m", "supervisor", "jobs.py", *options])
        script = f"trap : INT; stty -g >before; echo earlier output; {run}; echo status $?; stty -g >after; read line"
        self._tmux("new-session", "-d", "-x", str(columns), "-y", str(lines), "sh", "-c", script)

    def _tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket", *words]
        return subprocess.run(command, cwd=self._site.folder, env=self._site.env, capture_output=True, text=True).stdout

    def shows(self, text):
        screen = lambda: self._tmux("capture-pane", "-p")  # noqa: E731
        return until(lambda: text in (now := screen()) and now, 60, lambda: f"{text!r} in\n{screen()}")

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")
