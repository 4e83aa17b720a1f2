"""The driver that runs the engine over a file."""
