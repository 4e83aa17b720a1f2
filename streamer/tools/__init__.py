"""The commands that stand beside the daemon: produce, check, feedback and demo."""
