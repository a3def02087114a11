"""The supervisor's background work on the store, such as finding due runs and relaying the outbox."""
