from asgiref.sync import async_to_sync

from actors import Event
from actors.django import app
from tests.lab.probe import mark

noted = Event(f"{app.name}.noted")


@app.task
def note(text: str):
    mark("note", text=text)


@app.on(noted)
def hear(text: str):
    mark("note", text=text)


@app.task(track=True)
def tracked(text: str):
    mark("note", text=text)


def send_each(text):
    note.send(f"{text} task")
    app.publish(noted, text=f"{text} event")
    tracked.send(f"{text} tracked")
    async_to_sync(note.send_async)(f"{text} async")
    async_to_sync(tracked.schedule_async)(text, every="1h", arguments={"text": f"{text} schedule"})
