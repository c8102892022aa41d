import numpy as np
import pytest

from ast_xform.testing.recording import RecordingBackend


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield jax
    jax.config.update("jax_enable_x64", before)


@pytest.fixture(params=["recording", "jax"])
def compiled(request):
    """Takes a converted function and sample arguments, and gives its graph as a function."""
    if request.param == "recording":
        return lambda fn, *args: RecordingBackend().record(fn, *args)
    jax = request.getfixturevalue("jax")

    def compile_(fn, *args):
        graph = jax.jit(fn).lower(*args).compile()

        def run(*args):
            try:
                return jax.tree.map(np.asarray, graph(*args))
            finally:
                jax.effects_barrier()

        return run

    return compile_
