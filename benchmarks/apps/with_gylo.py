import os
import time

import gylo

app = gylo.Gylo()


@app.task
async def noop(number: int) -> None:
    if not number % 500:
        with open(os.environ["NOTES"], "a") as notes:  # noqa: PTH123
            print(time.time(), file=notes)
