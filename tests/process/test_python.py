"""An actor behaves as a Python process: its children, threads, files, exit and environment."""

import gzip
import http.server
import signal
import threading

import pytest

from tests.lab.site import is_alive
from tests.lab.waiting import until

# The limits on leaving, made short so that a test need not wait them out.


def lines(path):
    return sorted(path.read_text().splitlines())


# Children


def test_a_child_that_is_terminated_at_once_ends_and_the_actor_stays(site):
    site.install("process/terminated_child")
    host = site.start()
    site.python("job.send()")
    assert site.wait_for("ran", timeout=20)[0]["statuses"] == [-15] * 4
    assert "was signalled" not in host.log


def test_a_pool_maps_a_task_and_the_apps_own_sigchld_handler_is_called(site):
    site.install("process/process_pool")
    site.start("--only", "job")
    site.python("job.send('fork'); job.send('spawn')")
    runs = site.wait_for("ran", 2)
    assert [run["squares"] for run in runs] == [[1, 4, 9]] * 2
    site.wait_for("child ended", pid=runs[0]["pid"], timeout=10)


def test_workers_that_a_server_forks_without_pythons_hooks_can_send(site):
    site.install("process/forking_server")
    site.start()
    site.python("""
        import ctypes, sys, threading
        import atexit, psutil
        from actors.broker.publisher import publisher_for
        from tests.lab.waiting import until
        job.send("master")
        connection = publisher_for(app.settings).connector.latest
        # A child that is forked while another thread asks for the GIL would wait for ever to hand it over.
        others = [psutil.Process(thread.native_id) for thread in threading.enumerate()[1:]]
        until(lambda: all(thread.status() == psutil.STATUS_SLEEPING for thread in others))
        for sends in True, False:
            if not (worker := ctypes.PyDLL(None).fork()):  # as uWSGI does
                try:
                    sends and job.send("worker")
                    atexit._run_exitfuncs()
                finally:
                    os._exit(bool(sys.exception()))
            assert os.waitpid(worker, 0)[1] == 0
        job.send("master again")
        assert publisher_for(app.settings).connector.latest is connection
    """)
    assert sorted(run["sender"] for run in site.wait_for("ran", 3)) == ["master", "master again", "worker"]


# Leaving


def assert_nothing_was_lost_by(site, host, pid):
    until(lambda: not is_alive(pid))
    written = [line for line in (site.folder / "journal").read_text().splitlines() if line.endswith(f" {pid}")]
    assert written == [f"ran {pid}", f"on_stop {pid}", f"atexit {pid}"]
    assert f"ran {pid}" in lines(site.folder / "audit")
    assert gzip.decompress((site.folder / f"{pid}.gz").read_bytes()) == b"whole"
    host.says(f"atexit in {pid}")


def test_files_logs_and_atexit_are_flushed_at_a_reload_and_at_a_stop(site):
    site.install("process/open_files", WITH_PLAIN_AND_ASYNC_TASKS=True)
    host = site.start()
    for imports, leave in enumerate([host.reload, host.stop], 1):
        site.python("plain.send(); awaited.send(); os._exit(0)")
        runs = site.wait_for("ran", 2 * imports)[-2:]
        leave()
        for run in runs:
            assert_nothing_was_lost_by(site, host, run["pid"])
    assert "imports it anew" not in host.log
    assert lines(site.folder / "journal").count("imported") == lines(site.folder / "audit").count("imported") == 2


@pytest.mark.slow
def test_an_actor_that_is_scaled_down_flushes_and_leaves_what_the_others_share(site):
    site.install("process/open_files", WITH_SCALING_TASK=True)
    host = site.start()
    site.python("job.send_many([{}] * 50); os._exit(0)")
    runs = site.wait_for("ran", 2)
    site.open("go")
    (gone,) = until(lambda: [run for run in runs if not is_alive(run["pid"])], 120)
    assert_nothing_was_lost_by(site, host, gone["pid"])
    assert (site.folder / gone["scratch"]).exists()


def test_on_stop_comes_after_the_last_run_may_send_and_survives_another_hooks_failure(site):
    site.install("process/stop_hooks")
    host = site.start("--only", "job")
    site.python("job.send()")
    (began,) = site.wait_for("began")
    host.reload()
    site.open("go")
    until(lambda: not is_alive(began["pid"]))
    assert [entry["what"] for entry in site.marks(pid=began["pid"])] == ["began", "ended", "stopping"]
    host.says("on_stop hook broken raised ValueError: no luck")
    assert (site.folder / began["scratch"]).exists()  # other actors may share it
    assert "reconnecting" not in host.log
    site.start("--only", "farewell", host="b")
    assert {run["sender"] for run in site.wait_for("farewell", 2)} == {"on_stop", "atexit"}


@pytest.mark.parametrize("is_async", [False, True])
def test_hooks_threads_and_atexit_functions_that_hang_are_cut_short_at_a_reload(site, is_async):
    site.install("process/hanging_at_exit", IS_ASYNC=is_async)
    host = site.start()
    site.python("job.send()")
    (run,) = site.wait_for("ran")
    host.reload()
    until(lambda: not is_alive(run["pid"]))
    assert lines(site.folder / "journal") == ["atexit"]
    for what in "on_stop hooks", "threads", "atexit functions":
        host.says(f"{what} took more than")


def test_a_hook_that_cannot_be_interrupted_keeps_neither_its_actor_nor_its_loop(site):
    site.install("process/uninterruptible_hook")
    host = site.start()
    old = site.wait_for("ran")[0]["pid"]
    host.reload()
    until(lambda: site.marks("ran")[-1]["pid"] != old)
    assert is_alive(old)
    until(lambda: not is_alive(old))
    assert "ran" in lines(site.folder / "journal")
    host.says("in hang")


# What the import leaves behind


@pytest.fixture
def collector():
    """A server on loopback that keeps its connections open, and notes the body of each POST."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.bodies.append(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_sentrys_and_opentelemetrys_threads_keep_the_memory_shared_and_their_last_words_arrive(site, collector):
    site.install("process/telemetry_threads", PORT=collector.server_port)
    host = site.start()
    site.python("job.send()")
    (run,) = site.wait_for("ran")
    host.stop()
    assert run["importer"] != run["pid"]
    assert len(site.marks("span", name="last span")) == 1
    assert any(b"last event" in body for body in collector.bodies)


def test_a_thread_that_restarts_after_a_fork_does_not_hand_its_later_connection_to_actors(site, collector):
    site.install("process/restarting_thread", PORT=collector.server_port)
    host = site.start()
    (first,) = site.wait_for("started")
    assert first["importer"] != first["pid"]
    site.open("export")
    site.wait_for("connected")
    host.actors("job")[0].terminate()
    assert site.wait_for("started", 2)[1]["closed"] == 1


def test_a_native_thread_makes_each_actor_import_the_app(site):
    site.install("process/native_thread")
    host = site.start()
    site.python("job.send()")
    (run,) = site.wait_for("ran")
    assert (run["importer"], run["numpy"]) == (run["pid"], False)
    assert "starts a native thread" in host.log


@pytest.mark.slow
def test_a_model_that_the_import_has_fitted_predicts(site):
    site.install("process/fitted_model")
    site.start(OMP_NUM_THREADS="2")
    assert site.wait_for("ran")[0]["predictions"] == 2000


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "different"), [(False, 3), (True, 1)])
def test_numpy_is_shared_and_its_random_numbers_differ_unless_on_start_seeds_them(site, seeds, different):
    site.install("process/numpy_random", SEEDS=seeds)
    site.start(OPENBLAS_NUM_THREADS="2")
    draws = site.wait_for("drew", 3)
    assert len({draw["number"] for draw in draws}) == different
    assert len({draw["importer"] for draw in draws}) == 1


def test_a_generator_that_the_import_makes_draws_other_numbers_in_each_actor(site):
    site.install("process/own_generator")
    host = site.start()
    first, second = site.wait_for("drew", 2)
    assert first["number"] != second["number"]
    assert "makes the random generator jobs.generator" in host.log


# What is refused at load


@pytest.mark.slow
def test_gevents_patches_are_refused_with_the_cause_and_the_fix(site):
    site.install("process/gevent_patches")
    host = site.start()
    assert host.process.wait(20) == site.run("check").returncode == 2
    assert "gevent has patched" in host.log
    assert "concurrency=" in host.log


@pytest.mark.parametrize(
    ("above", "below"),
    [("transaction.atomic", "app.loop"), ("functools.cache", "app.task"), ("bare", "app.task"), ("Timed", "app.task")],
)
def test_a_decorator_above_the_jobs_own_is_refused_with_the_right_order(offline, above, below):
    offline.install("process/misplaced_decorator", ABOVE=above)
    done = offline.run("check")
    assert done.returncode == 2
    assert "jobs.py:" in done.stderr
    assert f"Put @{below} on top" in done.stderr


def test_decorators_that_lose_nothing_are_accepted(offline):
    offline.install("process/harmless_decorators")
    offline.ok("check")


# Settings and the working folder


def test_the_supervisor_its_actors_and_commands_all_use_what_the_import_loads_from_dotenv(site, broker):
    (site.folder / ".env").write_text(f"AMQP_URL={broker.url}\nSTORE_URL=right.sqlite3")
    site.env |= {"AMQP_URL": "not a URL", "STORE_URL": "wrong.sqlite3"}
    site.install("process/dotenv_settings")
    host = site.start()
    site.ok("send", "job", '{"number": 1}')
    site.wait_for("ran", timeout=20)
    assert [path.name for path in site.folder.glob("*.sqlite3")] == ["right.sqlite3"]

    (site.folder / ".env").write_text(f"AMQP_URL={broker.url.replace('@', 'hunter2@')}\nSTORE_URL=right.sqlite3")
    host.signal(signal.SIGHUP)
    host.says("broker or store has changed, which needs a restart")
    assert "hunter2" not in host.log + site.ok("check", "--json")


def test_a_flag_beats_dotenv(site, broker):
    (site.folder / ".env").write_text("AMQP_URL=nonsense\nSTORE_URL=wrong.sqlite3")
    site.install("process/dotenv_settings")
    site.start("--broker", broker.url, "--store", "right.sqlite3")
    site.ok("send", "job", '{"number": 1}', "--broker", broker.url)
    site.wait_for("ran")
    assert [path.name for path in site.folder.glob("*.sqlite3")] == ["right.sqlite3"]


def test_each_run_starts_in_the_folder_that_on_start_left(site):
    site.install("process/changing_folder")
    (site.folder / "home").mkdir()
    site.start()
    site.python("plain.send_many([{}, {}]); awaited.send_many([{}, {}])")
    runs = site.wait_for("ran", 4)
    assert {run["folder"] for run in runs} == {str(site.folder / "home")}


def test_a_stray_file_beside_the_app_does_not_take_the_place_of_a_module_that_we_import(site):
    site.install("process/hourly_loop", file="app/jobs.py")
    (site.folder / "app" / "multiprocessing.py").write_text("raise SystemExit('an old experiment')")
    site.start(file="app/jobs.py")
    assert site.wait_for("ran")


def test_a_handler_and_its_forked_child_find_standard_input_empty(site):
    site.install("process/reading_stdin")
    site.start()
    site.python("job.send()")
    assert [each["text"] for each in site.wait_for("read", 2)] == ["", ""]
