"""Programs that some tests need. A missing one is a skip on a laptop and a failure in CI."""

import os
import shutil

import pytest


def require(program, install):
    """Return the path of `program`; `install` says where to get it."""
    if path := shutil.which(program):
        return path
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop(f"{program} not found: install {install}")
