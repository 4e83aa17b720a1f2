"""A simulated fleet of pumps, through a Kafka socket, into a real daemon process."""
