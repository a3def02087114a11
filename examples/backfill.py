"""Works through two years, day by day. Reload or restart the supervisor: it goes on where it was, in the new code.

python -m supervisor examples/backfill.py
python -m supervisor examples/backfill.py send rebuild_totals '{"first": "2024-01-01", "last": "2025-12-31"}'
python -m supervisor examples/backfill.py runs show ID
"""

import time
from datetime import date, timedelta

from actors import App, current

app = App("backfill")


def rebuild(day: date) -> None:
    time.sleep(0.1)
    print(f"Rebuilt the totals of {day}")


@app.task(track=True)
def rebuild_totals(first: date, last: date) -> None:
    run = current()
    day = run.cursor("next day", start=first)
    while day <= last:
        rebuild(day)
        day += timedelta(days=1)
        run.progress((day - first).days, of=(last - first).days + 1, text="days")
        run.advance("next day", day)
