"""The connection to RabbitMQ, publishing, and the names and formats of all that is kept there."""
