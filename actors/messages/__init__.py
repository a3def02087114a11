"""What is kept in the broker: the names of exchanges and queues, and the formats of tasks, events and dead letters."""
