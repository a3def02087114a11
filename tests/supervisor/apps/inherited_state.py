import os
import sys
from pathlib import Path

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])

held, told = len(list(Path("/dev/fd").iterdir())), os.getenv("NOTIFY_SOCKET")
mark("loaded", argv=sys.argv + sys.orig_argv, held=held, stdin=sys.stdin.read(), told=told)
app.task(name="job")(lambda: None)
