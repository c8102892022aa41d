import pytest

from tests.library.catalogue import functions


@pytest.fixture(scope="session")
def function_of(tmp_path_factory):
    return functions(tmp_path_factory.mktemp("library"))
