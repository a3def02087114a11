"""The long work that the simulation and the chaos run both do. `history_steps.py` judges what it writes down."""

from actors import current

ITEMS = 4
SIGNALS = "first", "second"


def do_long_work(mark, pause, draw):
    """`pause` takes a moment, and may fail. `draw` gives a number that no other call of it gives."""
    run = current()

    def note(what, name="", **fields):
        mark(what, job=run.name, id=run.id, name=name, **fields)

    def step(name):
        def call() -> int:
            note("step", name, value=(value := draw()))
            pause()
            return value

        note("recorded", name, value=run.step(name, call))

    step("plan")
    for number in range(run.cursor("copy", start=0) + 1, ITEMS + 1):
        pause()
        note("item", "copy", number=number)
        run.advance("copy", number)
    step("copy done")
    run.sleep("cool off", 1)
    for name in SIGNALS:
        try:
            note("received", name, value=run.receive(name, int))
        finally:
            pause()  # a signal can come between the look for it and the run's suspension
        step(f"after {name}")
    note("finished")
