import logging
import os
import sys

import loguru
import structlog

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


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
