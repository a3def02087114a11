import ctypes
import os

from actors import App

app = App(os.environ["APP_NAME"])
ctypes.string_at(0)
