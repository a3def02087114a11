import os

from actors import App, Event

app = App(os.environ["APP_NAME"])
app.on(Event(app.name + ".joined"), name="welcome")(lambda user_id: None)
