"""The manual's examples run, its commands parse, its links lead somewhere, and its reference is whole."""

import json
import re
import shlex
import subprocess
import sys

import pytest

import actors
from actors import options
from supervisor import command_line
from tests.lab.site import ROOT

PAGES = {str(page.relative_to(ROOT)): page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"))}


def examples(name):
    return re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


# The tests in tests/django build their project from django.md.
WITH_EXAMPLES = sorted(name for name in PAGES if examples(name) and name != "docs/reference/django.md")
MEANT_NOT_TO_SUCCEED = {
    "docs/how-to/find-out-why-something-failed.md": {"calls_the_dead_hook": "dead"},
    "docs/how-to/resume-a-long-job.md": {"review": "suspended"},
    "docs/reference/long-work.md": {"move_account": "suspended"},
    "docs/reference/limits.md": {"fetch": "snoozed"},
    "docs/reference/retries.md": {"calls_the_dead_hook": "dead"},
}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_pages_examples_load_as_one_app(site, name):
    source = re.sub(r'App\("\w+"\)', f'App("{site.name}")', "\n".join(examples(name)))
    (site.folder / "jobs.py").write_text(source)
    site.env["STORE_URL"] = "store.sqlite3"
    assert site.json("check")["jobs"]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_every_function_in_a_pages_examples_runs_and_its_jobs_succeed(offline, name):
    (offline.folder / "jobs.py").write_text("\n".join(examples(name)))
    command = [sys.executable, "-m", "tests.lab.examples", "jobs.py"]
    subprocess.run(command, cwd=offline.folder, env=offline.env | {"SENTRY_DSN": ""}, check=True, timeout=120)
    report = json.loads((offline.folder / "report.json").read_text())
    assert report["never entered"] == []
    assert report["unsuccessful"] == MEANT_NOT_TO_SUCCEED.get(name, {}), report["errors"]


@pytest.mark.parametrize("name", sorted(PAGES))
def test_commands_parse_and_links_lead_somewhere(name):
    text = PAGES[name].read_text()
    for command in re.findall(r"python -m supervisor (\S+\.py[^`|<#\n]*)", text):
        assert command_line.parse(shlex.split(command)).run
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"(?m)^#+ (.*)", target.read_text())
            ]


def test_the_reference_names_every_option_flag_and_public_name():
    kinds = (options.LoopOptions, options.TaskOptions, options.SpareLineOptions)
    wanted = {f"{option}=" for kind in kinds for option in kind.__annotations__}
    wanted |= {*actors.__all__, *command_line._parser().options()} - {"-h", "--help"}
    # A whole name counts, at the start of a piece of code: `--store-connections` does not name `--store`.
    found = re.findall(r"`([\w-]+)(=?)", PAGES["docs/reference/README.md"].read_text())
    named = {name for name, _ in found} | {name + equals for name, equals in found}
    assert wanted - named == set()
