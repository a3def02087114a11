from django_tasks import task

from actors.django import app
from benchmarks.breadth.bench import note_some


@app.task(track=True)
def ours(number: int):
    note_some(number)


@task
def theirs(number):
    note_some(number)


@task
async def theirs_async(number):
    note_some(number)
