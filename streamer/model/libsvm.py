"""scikit-learn's binding of libsvm, loaded without the rest of scikit-learn.

Importing the package loads most of SciPy, and pandas if it is there. That is over half of the
time that any command takes to start, and the binding needs none of it.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType

_BINDING = "sklearn.svm._libsvm"
_PACKAGES = ("sklearn", "sklearn.utils", "sklearn.svm")
"""Those that hold the binding and the compiled modules that it links to."""


def _load() -> ModuleType:
    # On Windows, the package's own start-up loads the libraries that its compiled modules need.
    if "sklearn" in sys.modules or sys.platform == "win32":
        return import_module(_BINDING)
    try:
        for name in _PACKAGES:
            spec = find_spec(name)
            assert spec, f"{name} is not installed"
            sys.modules[name] = module_from_spec(spec)  # found, but its __init__.py is not run
        return import_module(_BINDING)
    finally:
        for name in _PACKAGES:  # a later `import sklearn` gets the whole package
            sys.modules.pop(name, None)


libsvm = _load()
