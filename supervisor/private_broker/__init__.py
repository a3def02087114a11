"""The private broker: one RabbitMQ node for a state folder, which runs for as long as any supervisor uses it."""
