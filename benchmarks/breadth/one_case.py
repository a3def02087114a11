"""The process that runs one case. It reads its orders from stdin, and writes the times to a file, both as JSON."""

import importlib
import json
import sys
from pathlib import Path

from benchmarks.breadth.bench import Bench
from benchmarks.breadth.registry import DECLARED


def run(module, name, result_file, **urls):
    with Bench(module, **urls) as bench:
        importlib.import_module(module)  # only now, since it may read the settings that `Bench` has made
        times = DECLARED[name].measure(bench)
    Path(result_file).write_text(json.dumps(times))


if __name__ == "__main__":
    run(**json.load(sys.stdin))
