"""What all tests share: a real broker on request, and property-based tests that always repeat."""

from hypothesis import settings

pytest_plugins = ["tests.support.kafka"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
