"""Real sensor data, through a Kafka socket, into a real daemon process."""
