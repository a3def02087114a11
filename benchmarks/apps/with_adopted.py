"""The Celery app as it is, on our supervisor."""

import probe
import with_celery

from actors import App
from actors.celery import adopt

app = App(probe.QUEUE, broker=probe.URL)
with_celery.app.conf.worker_concurrency = probe.OPTIONS["workers"]  # what `-c` gives Celery's own worker
adopt(with_celery.app, app)

if __name__ == "__main__":
    with_celery.main()
