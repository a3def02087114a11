import os

from actors import App

app = App(os.environ["APP_NAME"])
raise ZeroDivisionError("division by zero")
