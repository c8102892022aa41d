import importlib.util
import itertools
import os
import signal
import tempfile

import pytest

# Set before any test module is imported, and inherited by the processes that tests start.
_cache_folder = tempfile.TemporaryDirectory(prefix="ast_xform-tests-")
os.environ["AST_XFORM_CACHE_DIR"] = _cache_folder.name
_numbers = itertools.count()
# A shell's background jobs ignore Ctrl-C, which some tests send to stop an endless loop.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def empty_disk_cache():
    """No test runs code that another has compiled, perhaps with a part of the compiler patched."""
    os.environ["AST_XFORM_CACHE_DIR"] = os.path.join(_cache_folder.name, str(next(_numbers)))


@pytest.fixture
def module_from(tmp_path):
    """Imports source text from a real file."""

    def load(text):
        name = f"written_{next(_numbers)}"
        path = tmp_path / f"{name}.py"
        path.write_text(text)
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


def pytest_unconfigure():
    _cache_folder.cleanup()
