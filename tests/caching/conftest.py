import pytest

from ast_xform.api import compiling, transformed
from ast_xform.caching import environment, folder


@pytest.fixture
def compilations(monkeypatch):
    """The attempts to compile. Its `restart` forgets them, and all that only memory holds."""

    class Attempts(list):
        def restart(self):
            self.clear()
            folder._refused.clear()
            transformed._family.cache_clear()

    def trace(self, real=compiling.Compilation.trace):
        attempts.append(self.name)
        return real(self)

    monkeypatch.setattr(compiling.Compilation, "trace", trace)
    monkeypatch.setattr(
        "ast_xform.caching.imported_at", 2**63
    )  # a checkout may be edited while tests run
    if environment._installed() is None:
        environment._installed.cache_clear()
    (attempts := Attempts()).restart()
    return attempts
