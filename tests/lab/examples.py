"""Runs a page's examples in a sandbox: first their statements, and then every function that they define.

`python -m tests.lab.examples FILE` does so in the working folder. It writes report.json, with the
functions that were never entered and the runs that did not succeed.
"""

import ast
import asyncio
import contextlib
import inspect
import itertools
import json
import sqlite3
import sys
import threading
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from unittest import mock

from actors.jobs import Loop, SpareLine, Task
from actors.testing import Sandbox

# What the examples take for granted in the reader's own database.
DATABASES = ("shop.db", "shop.sqlite3")
TABLES = """
    create table users (id integer primary key, created text);
    create table orders (id integer primary key, cents integer);
    create table accounts (id integer primary key, cents integer);
    insert into users values (1, '2020-01-01T00:00:00+00:00');
"""
SAMPLES = {
    int: 7,
    str: "seven",
    Fraction: Fraction(1, 7),
    datetime: datetime.fromisoformat("2030-01-01T00:00:00+00:00"),
    list[int]: [7, 8],
    list[str]: ["a", "b"],
    list[list[str]]: [["a", "b"], ["c"]],
}


def arguments_for(function):
    """A sample for each parameter that has an annotation and no default."""
    samples = SAMPLES | {sqlite3.Connection: sqlite3.connect("shop.sqlite3")}
    parameters = inspect.signature(function).parameters.values()
    needed = [each for each in parameters if each.default is each.empty and each.annotation is not each.empty]
    return {each.name: samples[each.annotation] for each in needed}


class Page:
    def __init__(self, path):
        self._path = path
        self._tree = ast.parse(Path(path).read_text())
        self._names = {"__name__": "jobs"}
        self._entered = set()
        self.runs = []

    def note_call(self, frame, event, _):
        if event == "call" and frame.f_code.co_filename == self._path:
            self._entered.add(frame.f_code.co_firstlineno)

    def never_entered(self):
        """Python counts a function from its first decorator."""
        functions = [node for node in ast.walk(self._tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        return [node.name for node in functions if [*node.decorator_list, node][0].lineno not in self._entered]

    @contextlib.contextmanager
    def _sandbox(self):
        with Sandbox(self._names["app"]) as sandbox:
            yield sandbox
            sandbox.drain()
        self.runs += sandbox.runs

    def run_statements(self):
        """A sandbox knows the jobs that were declared before it, so each stretch of calls gets a new one."""
        stretches = itertools.groupby(self._tree.body, lambda statement: isinstance(statement, ast.Expr | ast.Assert))
        for are_calls, statements in stretches:
            with self._sandbox() if are_calls and "app" in self._names else contextlib.nullcontext():
                exec(compile(ast.Module(list(statements), []), self._path, "exec"), self._names)

    def run_jobs(self):
        app = self._names["app"]
        if app.dead_hooks and not app.adoption:
            app.task(lambda: 1 / 0, name="calls_the_dead_hook")
        with self._sandbox() as sandbox:
            for job in app.jobs.values():
                if isinstance(job, Loop):
                    job.trigger()
                elif isinstance(job, SpareLine):
                    sandbox.start(job)
                elif hasattr(job, "task"):  # one of Celery's, whose own built-in tasks are no examples
                    if not job.name.startswith("celery."):
                        job.task.delay(**arguments_for(job.task.run))
                elif isinstance(job, Task):
                    job.send(**arguments_for(job.function))
            sandbox.advance("1m")

    def run_other_functions(self):
        """Those that the reader's own code would call, and the page's tests."""
        for name, function in list(self._names.items()):
            if inspect.isfunction(function) and name in self.never_entered():
                with contextlib.nullcontext() if name.startswith("test_") else self._sandbox():
                    result = function(**arguments_for(function))
                    if inspect.iscoroutine(result):
                        asyncio.run(result)


def main(path):
    for database in DATABASES:
        with contextlib.closing(sqlite3.connect(database)) as db:
            db.executescript(TABLES)
    page = Page(path)
    sys.setprofile(page.note_call)
    threading.setprofile(page.note_call)
    page.run_statements()
    with mock.patch("subprocess.run", autospec=True):  # an example starts a program of the reader's
        page.run_jobs()
    page.run_other_functions()
    sys.setprofile(None)
    unsuccessful = {run.job: run.outcome for run in page.runs if run.outcome != "succeeded"}
    errors = sorted({run.error for run in page.runs if run.error})
    report = {"never entered": page.never_entered(), "unsuccessful": unsuccessful, "errors": errors}
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
