"""What senders, handlers and commands do to the store: add runs, change schedules, ask after a run and wait for it."""
