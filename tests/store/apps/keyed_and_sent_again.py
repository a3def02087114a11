import os
import time

from actors import App, Reject

app = App(os.environ["APP_NAME"])


@app.task(once_per="user")
def welcome(user: int, again: bool):
    if not again:
        time.sleep(1.01 - time.time() % 1)  # so that most of a second is left for the next send
    raise Reject(f"again={again}")


@app.on_dead
def send_again(letter):
    if "False" in letter.error:
        welcome.send(1, again=True)
