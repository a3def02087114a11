"""Decorators that hide what they wrap, for the apps beside this file."""


def bare(function):
    return lambda *args: function(*args)


class Timed:
    def __init__(self, function):
        self.function = function

    def __call__(self):
        return self.function()
