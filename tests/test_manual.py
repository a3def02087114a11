"""The manual's examples run, its commands parse, its links lead somewhere, and its reference is whole."""

import re
import shlex
import subprocess
import sys

import pytest

import actors
from actors import options
from supervisor import cli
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


def test_the_django_page_makes_a_working_service(site, postgres):
    for example in examples("django.md"):
        path = site.folder / example.partition("\n")[0].removeprefix("# ")
        path.parent.mkdir(exist_ok=True)
        path.write_text(example.replace('App("shop")', f'App("{site.name}")'))
    (site.folder / "accounts" / "__init__.py").touch()
    (site.folder / "settings.py").write_text(
        "import os, psycopg\n"
        "url = psycopg.conninfo.conninfo_to_dict(os.environ['STORE_URL'])\n"
        "engine = 'django.db.backends.postgresql'\n"
        "DATABASES = {'default': {'ENGINE': engine, 'NAME': url.pop('dbname'), 'OPTIONS': url}}\n"
        "INSTALLED_APPS = ['django.contrib.contenttypes', 'django.contrib.auth', 'accounts']\n"
    )
    site.env["STORE_URL"] = postgres.database()
    site.python("from django.core.management import call_command; call_command('migrate')", "tasks")
    host = site.start(file="tasks.py")
    site.python("from accounts.jobs import register; register('first')", "tasks")
    host.says("[welcome] Welcome, first")
    unannounced = (
        "from accounts.jobs import User; User.objects.create(username='second', date_joined='2020-01-01T00:00Z')"
    )
    site.ok("pause", "registered_users", file="tasks.py")
    site.ok("cursor", "registered_users", "1", file="tasks.py")
    site.python(unannounced, "tasks")
    site.ok("resume", "registered_users", file="tasks.py")
    host.says("[registered_users] Welcome, second")
    assert "imports it anew" not in host.log


@pytest.mark.parametrize("name", sorted(PAGES))
def test_commands_parse_and_links_lead_somewhere(name):
    text = PAGES[name].read_text()
    for command in re.findall(r"python -m supervisor (\S+\.py[^`|<#\n]*)", text):
        assert cli._parse(shlex.split(command)).run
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
    wanted |= {f"`{name}" for name in (*actors.__all__, *cli._parser().options() - {"-h", "--help"})}
    assert {name for name in wanted if name not in PAGES["reference.md"].read_text()} == set()
