import os

from actors import App

WITH_SPARE_LINE = False

app = App(os.environ["APP_NAME"])


@app.task(once_per="id")
def job(id: int): ...


if WITH_SPARE_LINE:
    app.spare_line(job, start=0, name="rows")(lambda after, limit: [])
