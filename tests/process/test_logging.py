"""The app's own logging set-up holds in an actor."""

import json
import textwrap

import pytest

HIDING = """
    import traceback

    def hide(record):
        record.msg, record.args = record.getMessage().replace("hunter2", "***"), ()
        if record.exc_info:
            record.exc_text = "".join(traceback.format_exception(record.exc_info[1])).replace("hunter2", "***")
        return "noise" not in record.msg

    def set_up():
        console = logging.StreamHandler()
        console.addFilter(hide)
        console.setLevel(logging.WARNING)
        logging.basicConfig(level=logging.DEBUG, handlers=[console], format="%(asctime)s [%(levelname)s] %(message)s")
"""


def log_of(site, source, *options):
    """Runs the task `job` once, and gives all that the host has written by the time it has stopped."""
    site.write(source)
    host = site.start(*options)
    site.ok("send", "job")
    site.wait_for("done")
    host.stop()
    return host.log


def entries_of(site, source):
    entries = map(json.loads, log_of(site, source, "--log", "json").splitlines())
    return [entry for entry in entries if entry["job"] == "job"]


@pytest.mark.parametrize("when", ["set_up()", "app.on_start(set_up)"])
def test_a_console_handlers_filter_and_level_hold(site, when):
    job = """
        @app.task(retry=RetryPolicy(attempts=1))
        def job():
            logging.info("below the level")
            logging.warning("noise")
            logging.warning("the password is %s", "hunter2")
            try:
                raise ValueError("hunter2 is wrong")
            except ValueError:
                logging.exception("no login")
                mark("done")
                raise
    """
    entries = entries_of(site, "\n".join([textwrap.dedent(HIDING), when, textwrap.dedent(job)]))
    assert [entry["message"] for entry in entries] == ["the password is ***", "no login", "ValueError: *** is wrong"]
    assert all(entry["traceback"].endswith("ValueError: *** is wrong") for entry in entries[1:])
    assert "hunter2" not in str(entries)


def test_a_formatter_that_redacts_is_not_bypassed_even_on_a_named_logger(site):
    source = """
        class Redacting(logging.Formatter):
            def format(self, record):
                return super().format(record).replace("hunter2", "***")

        log, console = logging.getLogger("shop"), logging.StreamHandler(sys.stdout)
        console.setFormatter(Redacting("shop: %(message)s"))
        log.addHandler(console)

        @app.task
        def job():
            log.error("it is %s", "hunter2", exc_info=ValueError("hunter2"), extra={"password": "hunter2"})
            mark("done")
    """
    [entry] = entries_of(site, source)
    assert (entry["message"], entry["attempt"]) == ("shop: it is ***\nValueError: ***", 1)
    assert "hunter2" not in str(entry)


def test_extra_fields_and_the_loggers_name_reach_the_json_log_within_bounds(site):
    source = """
        class Unprintable:
            def __repr__(self):
                raise RuntimeError

        @app.task
        def job():
            log, circle = logging.getLogger("shop.orders"), []
            circle.append(circle)
            log.info("paid", extra={"order": {"id": 7}, "job": "theirs", "day": datetime(2027, 1, 2).date()})
            log.info("odd", extra={"a": Unprintable(), "b": circle, "c": float("nan"), "d": "\\ud800\\x9b"})
            log.info("x" * 10**6, extra={f"field{n}": "y" * 10**5 for n in range(100)})
            mark("done")
    """
    paid, odd, large = entries_of(site, source)
    assert (paid["logger"], paid["message"]) == ("shop.orders", "paid")
    assert paid["fields"] == {"order": {"id": 7}, "job": "theirs", "day": "2027-01-02"}
    assert odd["fields"] == {"a": "(it cannot be printed)", "b": "[[...]]", "c": "nan", "d": "?\x9b"}
    assert "field0" in large["fields"]
    assert len(json.dumps(large)) < 17_000
    assert "\x9b" not in site.hosts[0].log


def test_a_line_that_is_json_stays_an_object(site):
    source = """
        import loguru, structlog

        console = logging.StreamHandler()
        console.setFormatter(structlog.stdlib.ProcessorFormatter(processor=structlog.processors.JSONRenderer()))
        logging.basicConfig(level=logging.INFO, handlers=[console])
        loguru.logger.remove()
        loguru.logger.add(sys.stderr, serialize=True)

        @app.task
        def job():
            wrap = structlog.stdlib.ProcessorFormatter.wrap_for_formatter
            structlog.wrap_logger(logging.getLogger("shop"), [wrap]).info("logged", order=1)
            structlog.wrap_logger(structlog.PrintLogger(), [structlog.processors.JSONRenderer()]).info("shown", order=2)
            loguru.logger.bind(order=3).info("serialized")
            print("{not json}")
            print('{"deep":' + "[" * 3000 + "]" * 3000 + "}")
            mark("done")
    """
    entries = {entry["message"][:10]: entry for entry in entries_of(site, source)}
    assert entries["logged"]["fields"] == {"event": "logged", "order": 1}
    assert (entries["logged"]["logger"], entries["logged"]["attempt"]) == ("shop", 1)
    assert entries["shown"]["fields"] == {"event": "shown", "order": 2}
    assert entries["serialized"]["fields"]["record"]["extra"] == {"order": 3}
    assert entries["{not json}"]["fields"] is None
    assert len(entries) == 5


def test_a_format_with_fields_of_its_own_is_kept_and_cannot_move_the_cursor(site):
    source = """
        logging.basicConfig(format="%(tenant)s %(message)s")

        @app.task
        def job():
            logging.warning("hello", extra={"tenant": "acme\\x1b[2J\\n"})
            mark("done")
    """
    assert "WARNING [job] acme\\x1b[2J\\n hello id=" in log_of(site, source)
