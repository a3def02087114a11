"""Masks the current run's secrets in what the app logs and prints, wherever that goes."""

import contextlib
import logging
import sys
from typing import Any, TextIO

from actors.masking import Mask
from actors.run import RUN


def install() -> None:
    make_record = logging.getLogRecordFactory()

    def make_masked_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (run := RUN.get()) and run.mask.has_secrets:
            _mask_record(record, run.mask)
        return record

    logging.setLogRecordFactory(make_masked_record)
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream:
            _watch(stream)


def _mask_record(record: logging.LogRecord, mask: Mask) -> None:
    """Changes only a record that has a secret, before any handler sees it."""
    with contextlib.suppress(Exception):  # a record that cannot be formatted is for its handler to report
        if isinstance(record.msg, str | BaseException) and (masked := mask.text(text := record.getMessage())) != text:
            record.msg = masked
            record.args = ()
    if record.exc_info and record.exc_info[1]:
        trace = logging.Formatter().formatException(record.exc_info)
        if (masked := mask.text(trace)) != trace:
            record.exc_text = masked  # a formatter uses this in place of `exc_info`


def _watch(stream: TextIO) -> None:
    """Masks what a run prints, and notes it among the run's last log lines."""
    write = stream.write

    def masked_write(text: str) -> int:
        if (run := RUN.get()) is None or not isinstance(text, str):
            return write(text)
        masked = run.mask.text(text)
        run.note_output(masked)
        write(masked)
        return len(text)

    stream.write = masked_write  # type: ignore[method-assign]
