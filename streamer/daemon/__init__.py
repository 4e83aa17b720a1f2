"""`streamer run`. Start with loop.py, then partition.py and commit.py."""

from streamer.daemon.service import run

__all__ = ["run"]
