"""The rules for imports that the contracts in pyproject.toml cannot state."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import grimp

import actors

PACKAGE = Path(actors.__file__).parent
# These are optional, or slow to import and needed by few processes.
LIBRARIES = {"asyncio", "cronsim", "difflib", "opentelemetry", "psycopg", "tempfile", "unittest", "zoneinfo"}
# Each of these wraps an optional library.
WRAPPERS = {
    "actors.connections.sqlalchemy",
    "actors.django.celery",
    "actors.django.internals",
    "actors.django.locked_file",
    "actors.settings.engines",
    "actors.store.postgres",
    "actors.store.sqlite",
}
ONCE_DJANGO_IS_READY = {"actors.django.checks", "actors.django.project"}


def imports_inside_functions():
    modules = grimp.build_graph("actors", cache_dir=None).modules
    for path in PACKAGE.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text()))
        functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        for node in (node for function in functions for node in ast.walk(function)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                for each in node.names:
                    submodule = f"{node.module}.{each.name}"
                    yield submodule if submodule in modules else node.module


def test_only_optional_or_heavy_libraries_are_imported_inside_functions():
    assert set(imports_inside_functions()) == LIBRARIES | WRAPPERS | ONCE_DJANGO_IS_READY


def test_no_files_import_each_other_in_a_circle():
    """The contracts compare siblings, and so would miss a circle through a package's `__init__.py`."""
    graph = grimp.build_graph("actors", "supervisor", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # at a circle, its error names the files
    assert order.index("actors.definitions") < order.index("actors.jobs")


def test_an_actor_without_a_store_loads_none_of_the_stores_code():
    program = (
        "import sys, actors.actor\n"
        "app = actors.App('shop')\n"
        "app.task(lambda: None, name='task')\n"
        "app.loop(every=1, name='loop')(lambda: None)\n"
        "actors.actor.preload(app.spec().jobs)\n"
        "print(*sys.modules)\n"
    )
    loaded = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout.split()
    assert "actors.tasks.consumer" in loaded
    unwanted = ("actors.client.", "actors.connections.", "actors.tracked.", "actors.store.sql", "sqlite3", "psycopg")
    assert [module for module in loaded if module.startswith(unwanted)] == []
