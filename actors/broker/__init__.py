"""The connection to RabbitMQ, and publishing and consuming on it. Only this package uses pika."""
