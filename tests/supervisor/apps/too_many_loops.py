import os

from actors import App

app = App(os.environ["APP_NAME"])

for number in range(300):
    app.loop(name=f"loop_{number}", every="1h")(lambda: None)
