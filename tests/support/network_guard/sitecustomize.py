"""Python imports this at start-up in every child process of a guarded one, which puts the directory on PYTHONPATH."""

import importlib.util
from pathlib import Path

if importlib.util.find_spec("uvloop"):  # absent from a package's isolated build environment
    _spec = importlib.util.spec_from_file_location("network_guard", Path(__file__).with_name("__init__.py"))
    _guard = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_guard)
    _guard.install_guard()
