import importlib.util

import pytest


@pytest.fixture
def import_text(tmp_path):
    """Write text or bytes to a file and import it."""

    def run(text, name="user"):
        path = tmp_path / f"{name}.py"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        return module

    return run
