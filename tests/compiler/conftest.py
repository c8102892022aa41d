import importlib.util
import itertools

import pytest

_numbers = itertools.count()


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
