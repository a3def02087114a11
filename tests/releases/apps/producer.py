"""A producer that stays connected, as a web server does. It runs each line of its input, which is code as JSON."""

import json
import sys
import traceback

import jobs

ids = {}


def send(sender, case):
    ids[case] = sender.send(case)


for line in sys.stdin:
    error = ""
    try:
        exec(json.loads(line), vars(jobs) | {"ids": ids, "send": send})
    except Exception:
        error = traceback.format_exc()
    print(json.dumps({"ids": ids, "error": error}), flush=True)
