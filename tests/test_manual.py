"""The manual's examples run, its commands parse, its links lead somewhere, and its reference is whole."""

import re
import shlex
import subprocess
import sys

import pytest

import actors
from actors import options
from supervisor import command_line
from tests.lab.site import ROOT

PAGES = {page.name: page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))}


def examples(name):
    return re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL)


@pytest.mark.parametrize("name", sorted(name for name in PAGES if examples(name) and name != "django.md"))
def test_a_pages_examples_run_as_one_app(site, name):
    source = re.sub(r'App\("\w+"\)', f'App("{site.name}")', "\n".join(examples(name)))
    (site.folder / "jobs.py").write_text(source)
    site.env["STORE_URL"] = "store.sqlite3"
    assert site.json("check")["jobs"]
    if "def test_" in source:
        subprocess.run([sys.executable, "-m", "pytest", "-q", "jobs.py"], cwd=site.folder, check=True)


@pytest.mark.parametrize("name", sorted(PAGES))
def test_commands_parse_and_links_lead_somewhere(name):
    text = PAGES[name].read_text()
    for command in re.findall(r"python -m supervisor (\S+\.py[^`|<#\n]*)", text):
        assert command_line.parse(shlex.split(command)).run
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = PAGES[name].parent / (path or name)
        assert target.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", target.read_text())
            ]


def test_the_reference_names_every_option_flag_and_public_name():
    kinds = (options.LoopOptions, options.TaskOptions, options.SpareLineOptions)
    wanted = {f"`{option}=" for kind in kinds for option in kind.__annotations__}
    wanted |= {f"`{name}" for name in (*actors.__all__, *command_line._parser().options() - {"-h", "--help"})}
    assert {name for name in wanted if name not in PAGES["reference.md"].read_text()} == set()
