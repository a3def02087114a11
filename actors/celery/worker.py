"""Sets a process up as Celery's worker would, and sends the worker's signals."""

import logging
import os
from typing import Any

from celery import signals
from celery._state import _set_task_join_will_block
from celery.app import trace

from actors.celery.running import HOSTNAME


class Worker:
    """Stands for Celery's worker, also as the sender of its signals."""

    hostname = HOSTNAME
    pool_cls = "prefork"

    def __init__(self, celery_app: Any) -> None:
        self.app = celery_app
        self.controller = self  # the sender of `worker_ready` is the consumer, which has the worker under this name
        self._is_set_up = False

    def start(self) -> None:
        """Does what Celery's main process does."""
        self._set_up()
        signals.worker_ready.send(self)

    def _set_up(self) -> None:
        self._is_set_up = True
        trace.setup_worker_optimizations(self.app, HOSTNAME)
        signals.celeryd_init.send(HOSTNAME, instance=self, conf=self.app.conf, options={})
        self.app.loader.on_worker_init()
        signals.worker_init.send(self)
        _set_up_logging()
        signals.celeryd_after_setup.send(HOSTNAME, instance=self, conf=self.app.conf)

    def start_process(self) -> None:
        """Does what each of Celery's pool processes does first."""
        if not self._is_set_up:  # this actor has imported the app for itself, since a fork would not have been safe
            self._set_up()
        _set_task_join_will_block(True)
        self.app.loader.init_worker_process()
        signals.worker_process_init.send(None)

    def stop_process(self) -> None:
        signals.worker_process_shutdown.send(None, pid=os.getpid(), exitcode=0)


def _set_up_logging() -> None:
    """Lets the app's receivers set logging up. Celery's own handlers are left out, since the supervisor has the log."""
    details = {"loglevel": logging.INFO, "logfile": None, "format": "%(message)s", "colorize": False}
    if not signals.setup_logging.send(None, **details):
        if signals.after_setup_logger.receivers:  # these expect a handler, and often change its format
            logging.basicConfig(level=logging.INFO, format="%(message)s")
        signals.after_setup_logger.send(None, logger=logging.getLogger(), **details)
        signals.after_setup_task_logger.send(None, logger=logging.getLogger("celery.task"), **details)
    # We log each run's ending, with its secrets masked. Celery's records of the same are those that have `data`.
    trace.logger.setLevel(trace.logger.level or logging.WARNING)
    trace.logger.addFilter(lambda record: not hasattr(record, "data"))
    logging.getLogger("celery.worker.request").addFilter(lambda record: "Hard time limit" not in str(record.msg))
