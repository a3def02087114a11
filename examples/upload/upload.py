"""Uploads files, and waits for their report. Run: python examples/upload/upload.py README.md docs/*.md"""

import sys
from pathlib import Path

from jobs import report, upload

from actors import PerennialError

try:
    id = upload([(name, Path(name).read_bytes()) for name in sys.argv[1:] or [__file__]])
except (OSError, PerennialError) as error:
    sys.exit(f"Nothing was uploaded: {error}")
try:
    print(report.wait(id, timeout="10s"))
except TimeoutError:
    sys.exit("The upload is stored, and waits for a supervisor. Run: python -m supervisor examples/upload/jobs.py")
