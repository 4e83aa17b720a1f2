import subprocess
import sys

import pytest

SCRIPT = """
import sys
from streamer.model.libsvm import libsvm
assert not {"sklearn", "scipy.stats"} & set(sys.modules)
from sklearn.svm import OneClassSVM, _libsvm
assert _libsvm is libsvm
assert OneClassSVM().fit([[0], [1], [2]]).predict([[50]]) == [-1]
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there the whole package is loaded")
def test_the_solver_loads_alone_and_scikit_learn_still_loads_after_it():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
