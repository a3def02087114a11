"""Work whose truth is a row in the store: sends in a transaction, tracked runs, limits and schedules."""
