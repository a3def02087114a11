"""Jobs that have no actor while they are idle: when they sleep, and the waker that watches their queues."""
