import sys
from pathlib import Path

# pip merges two packages named `supervisor` into one folder, and supervisord then breaks.
if (Path(__file__).parent / "supervisord.py").exists():
    print(
        "error: supervisord's package and this one are both named `supervisor`, and have been installed over each"
        " other. Give this one a venv of its own, and reinstall supervisord.",
        file=sys.stderr,
    )
    sys.exit(2)

from supervisor.cli import main

sys.exit(main(sys.argv[1:]))
