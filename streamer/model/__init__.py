"""The numerical core. It knows arrays only: no key, clock, thread or message."""
