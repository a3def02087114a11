"""Each mistake gets one clear message on standard error, a non-zero exit, and no traceback."""

import pytest

LOOP = "@app.loop(every='1s')\ndef job(): ...\n"


def write_app(site, source, file="jobs.py"):
    """For source that the linter would refuse. It begins on line 3, after the lines that make the app."""
    path = site.folder / file
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"from actors import App\napp = App({site.name!r})\n{source}")


def refused(done, status, *phrases):
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1), done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    for phrase in phrases:
        assert phrase in done.stderr


@pytest.mark.parametrize(
    ("source", "phrases"),
    [
        ("x = 1\n1 / 0\n", ["jobs.py:4: ZeroDivisionError"]),
        ("def broken(:\n", ["jobs.py:3: SyntaxError"]),
        ("import nowhere\n", ["jobs.py:3: ModuleNotFoundError", "nowhere"]),
        ("import sys; sys.exit(3)\n", ["jobs.py:3: SystemExit"]),
        ("del app\n", ["has no App"]),
        ("", ["has no job"]),
        (LOOP * 2, ["jobs.py:5", "Two jobs are named 'job'", "jobs.py:3"]),
        ("@app.loop(evry='1s')\ndef job(): ...\n", ["jobs.py:3", "Did you mean 'every'?"]),
        ("@app.loop(every='5 parsecs')\ndef job(): ...\n", ["jobs.py:3", "every='5 parsecs' is not a duration"]),
        ("@app.task\ndef job(x: 'Missing'): ...\n", ["annotations of job", "Missing"]),
    ],
)
def test_a_bad_app_is_refused_by_check_and_by_the_supervisor(offline, source, phrases):
    write_app(offline, source)
    refused(offline.run("check"), 2, *phrases)
    refused(offline.run(), 2, *phrases)


def test_an_import_that_crashes_the_process_is_reported(offline):
    offline.install("crashing_import")
    refused(offline.run(), 2, "Importing the app ended its process")


@pytest.mark.parametrize(
    ("words", "env", "phrases"),
    [
        (["--brokr=amqp://u:secret@h"], {}, ["Did you mean '--broker'?"]),
        (["amqp://u:secret@h"], {}, ["is not a choice"]),
        (["reload"], {}, ["SIGHUP"]),
        (["stats"], {}, ["Did you mean 'status'?"]),
        (["--broker", ""], {}, ["is empty"]),
        ([], {"AMQP_URL": " "}, ["is empty"]),
        (["status"], {"AMQP_URL": "localhost"}, ["must start with amqp://"]),
        ([], {"AMQP_URL": "amqp://u:secret/x@h"}, ["%2F"]),
        (["--state-dir", "/proc/none"], {}, ["state folder /proc/none", "--state-dir"]),
        (["--only", "jbo"], {}, ["Did you mean 'job'?"]),
        (["--grace", "soon"], {}, ["--grace='soon' is not a duration"]),
        (["--metrics", "http"], {}, ["is not a port"]),
        (["pause", "jb"], {}, ["Did you mean 'job'?"]),
        (["send", "job"], {}, ["job is a loop"]),
        (["dead", "drop"], {}, ["--all"]),
        (["--max-actors", "0"], {}, ["--max-actors is '0'"]),
        (["--store-connections", "1"], {}, ["--store-connections is '1'", "at least 2"]),
        ([], {"STORE_CONNECTIONS": "many"}, ["STORE_CONNECTIONS is 'many'"]),
        (["runs", "cancel"], {}, ["--all"]),
        (["runs", "list", "--state", "ded"], {}, ["Did you mean 'dead'?"]),
        (["runs", "list", "--older-than", "ages"], {}, ["--older-than='ages' is not a duration"]),
        (["schedules", "remove", "job"], {}, ["--all"]),
        (["next", "job", "--after", "01/02/2026"], {}, ["2026-03-29T02:30"]),
    ],
)
def test_a_bad_command_line_or_setting_is_refused_and_shows_no_password(offline, words, env, phrases):
    offline.install("one_loop")
    done = offline.run(*words, **env)
    refused(done, 2, *phrases)
    assert "secret" not in done.stdout + done.stderr
    assert not (offline.folder / "state" / "broker").exists()


def test_a_missing_file_or_module_is_named(offline):
    offline.install("one_loop")
    refused(offline.run(file="job.py"), 2, "There is no file job.py", "Did you mean 'jobs.py'?")
    refused(offline.run("check", file="shop.tasks"), 2, "There is no module 'shop.tasks'")
    offline.install("one_loop", file="logging.py")
    (offline.folder / "app").mkdir()
    (offline.folder / "logging.py").rename(offline.folder / "app" / "logging.py")
    refused(offline.run("check", file="app/logging.py"), 2, "Rename the file")
    offline.install("one_loop", file="other/pickle.py")
    refused(offline.run(file="other/pickle.py"), 2, "Rename the file")


def test_commands_take_any_letter_case_and_say_that_the_app_comes_first(offline):
    offline.install("one_loop")
    assert offline.ok("CHECK") == offline.ok("check")
    assert offline.json("Next", "job", "--after", "2027-03-27 9:00")[0] == "2027-03-27T09:00:01+00:00"
    refused(offline.run("jobs.py", file="check"), 2, "The app comes before the command")
    assert offline.ok(file="--version").startswith("Perennial 0.")


def test_a_command_on_code_that_does_not_load_says_how_to_reach_the_old(offline):
    write_app(offline, "def broken(:")
    refused(offline.run("status"), 2, "SyntaxError", "give the app's name as APP")


def test_a_unit_expands_the_home_folder_and_says_where_settings_go(offline):
    offline.install("one_loop")
    done = offline.run("unit", "--env-file", "~/shop.env", "--store", "keys.db", HOME="/home/shop")
    assert "EnvironmentFile=/home/shop/shop.env" in done.stdout
    assert "Put AMQP_URL and STORE_URL in /home/shop/shop.env" in done.stderr


def test_a_refused_login_or_vhost_ends_the_start(site, broker):
    site.install("one_loop")
    done = site.run(AMQP_URL=f"amqp://someone:secret@127.0.0.1:{broker.port}")
    refused(done, 1, "refused the login of 'someone'")
    assert "secret" not in done.stdout + done.stderr
    refused(site.run(AMQP_URL=f"{broker.url.rpartition('/')[0]}/nowhere"), 1, "vhost 'nowhere'")


def test_keyed_jobs_on_a_named_broker_must_name_their_store(offline):
    offline.install("one_keyed_task")
    refused(offline.run(AMQP_URL="amqp://127.0.0.1:1"), 2, "STORE_URL")
    done = offline.run("check", "--store", "mysql://u:secret@h/db")
    refused(done, 2, "postgresql://")
    assert "secret" not in done.stderr


def test_a_state_file_from_a_later_release_is_left_alone(offline):
    offline.install("one_loop")
    state = offline.folder / "state" / "apps" / f"{offline.name}.json"
    state.parent.mkdir(parents=True)
    state.write_text('{"version": 2}')
    refused(offline.run(), 2, "has format 2")
    assert state.read_text() == '{"version": 2}'


def test_jobs_may_be_spread_over_modules_and_named_in_several_ways(offline):
    write_app(offline, "print('loading'); from . import more", file="shop/tasks.py")
    (offline.folder / "shop" / "__init__.py").touch()
    (offline.folder / "shop" / "more.py").write_bytes(b"\xef\xbb\xbffrom shop.tasks import app\r\n" + LOOP.encode())
    for target in ("shop.tasks", "shop/tasks.py", " ./shop/tasks.py ", "shop.tasks:app"):
        assert [job["name"] for job in offline.json("check", file=target)["jobs"]] == ["job"]


@pytest.mark.parametrize("password", ["se?cret", "se cret", "se/cret", "se@cret", "se%cret", "se#cret"])
def test_a_stores_password_is_never_shown(offline, password):
    offline.install("one_keyed_task", WITH_SPARE_LINE=True)
    done = offline.run("cursor", "rows", "--store", f"postgresql://user:top{password}@127.0.0.1:1/db")
    assert "store" in done.stderr
    assert "cret" not in done.stderr
    assert "top" not in done.stderr
