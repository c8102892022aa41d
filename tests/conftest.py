import os
import tempfile

# Set before any test module is imported, and inherited by the processes that tests start.
_cache_folder = tempfile.TemporaryDirectory(prefix="ast_xform-tests-")
os.environ["AST_XFORM_CACHE_DIR"] = _cache_folder.name


def pytest_unconfigure():
    _cache_folder.cleanup()
