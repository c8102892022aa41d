"""The cache's folder: whatever is wrong with it costs a compilation and nothing else."""

import errno
import inspect
import os
import stat
import traceback
from pathlib import Path

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.caching import environment, folder
from ast_xform.native.loader import processor

X = np.array([1.0, 2.0, 3.0])


def energy(x):
    return np.sum(x**3)


def files():
    return sorted(Path(folder.location()).iterdir())


@pytest.fixture
def is_warm(compilations):
    """Makes a call as a new process would, and tells whether it compiled nothing."""

    def call():
        compilations.restart()
        np.testing.assert_allclose(ax.jit(ax.grad(energy), strict=True)(X), 3 * X**2)
        return not compilations

    assert not call() and call()
    return call


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"?" * 9],
    ids=["emptied", "cut short", "altered"],
)
def test_damaged_files(is_warm, damage):
    for path in files():
        path.write_bytes(damage(path.read_bytes()))
    assert not is_warm() and is_warm()


def test_files_under_each_others_names(is_warm):
    contents = [path.read_bytes() for path in files()]
    for path, other in zip(files(), [*contents[1:], contents[0]]):
        path.write_bytes(other)
    assert not is_warm() and is_warm()


def test_only_the_user_has_access(is_warm):
    for path in (Path(folder.location()), *files()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_nothing_is_loaded_that_others_could_have_written(is_warm, monkeypatch):
    os.chmod(folder.location(), 0o777)
    assert not is_warm() and not is_warm()
    os.chmod(folder.location(), 0o700)
    assert is_warm()
    for path in files():
        path.chmod(0o666)
    assert not is_warm() and is_warm()
    location = folder.location()
    monkeypatch.setattr(folder, "location", lambda: location)
    monkeypatch.setattr(folder, "_user", lambda: os.geteuid() + 1)
    assert not is_warm()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_nothing(is_warm, monkeypatch, code):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "utime", fail)
    monkeypatch.setattr(os, "replace", fail)
    assert is_warm()
    assert folder.clear() > 0
    assert not is_warm() and not is_warm() and files() == []


def test_a_folder_that_cannot_be_made(is_warm, monkeypatch):
    monkeypatch.setenv("AST_XFORM_CACHE_DIR", os.devnull)
    assert not is_warm() and not is_warm()
    assert folder.clear() == 0


def test_the_least_recently_used_files_make_room(compilations, monkeypatch):
    monkeypatch.setenv("AST_XFORM_CACHE_MB", "1")
    for number in range(60):
        folder.write(str(number), bytes(50_000))
        os.utime(Path(folder.location(), folder._name(str(number))), (number, number))
        assert folder.read("0")
        assert sum(path.stat().st_size for path in files()) <= 2**20
    assert folder.read("59") and not folder.read("1")


def test_clearing_leaves_other_files(is_warm):
    (other := Path(folder.location(), "notes.txt")).write_text("mine")
    assert folder.clear() > 0
    assert files() == [other] and not is_warm()


def test_another_processor_or_setting(is_warm, monkeypatch):
    monkeypatch.setenv("AST_XFORM_NUM_THREADS", "1")
    assert is_warm()
    monkeypatch.setenv("NUMBA_CPU_NAME_OR_ANY_SETTING", "generic")
    assert not is_warm()
    monkeypatch.setattr(processor, "identity", lambda: ("another",))
    assert not is_warm()


def test_the_fingerprint_covers_the_compiler_and_its_libraries(is_warm, monkeypatch, tmp_path):
    known = environment._files()
    assert {inspect.getfile(folder), np.version.__file__} <= set(known)
    for ending in ("templates/elementwise.py", "scipy/version.py", "numba/_version.py"):
        assert any(Path(file).as_posix().endswith(ending) for file in known)
    (extra := tmp_path / "version.py").write_text("version = 1")
    monkeypatch.setattr(environment, "_files", lambda: [extra])
    monkeypatch.setattr(environment, "_installed", environment._installed.__wrapped__)
    assert not is_warm() and is_warm()
    extra.write_text("version = 2")
    assert not is_warm() and is_warm()
    monkeypatch.setattr(
        "ast_xform.caching.imported_at", extra.stat().st_ctime_ns
    )  # changed since the import
    assert not is_warm() and not is_warm()


def test_generated_python_keeps_the_users_lines(module_from, compilations):
    module = module_from("def f(x, k):\n    y = 2 * x\n    return y[k]\n")
    for is_first in (True, False):
        compilations.restart()
        g = ax.grad(module.f)
        with pytest.raises(IndexError) as raised:
            g(X, 7)
        assert "return y[k]" in "".join(traceback.format_tb(raised.tb))
        assert inspect.getsource(g.specialize(X, 7)) in ax.source(g)
        assert bool(compilations) == is_first


def test_results_that_hold_the_users_classes(module_from, compilations):
    text = """
__name__ = "model"
import dataclasses
@dataclasses.dataclass
class P:
    x: float
def f(p): return p.x**2
"""
    for is_first in (True, False):
        compilations.restart()
        module = module_from(text)
        assert ax.jit(ax.grad(module.f), strict=True)(module.P(3.0)) == module.P(6.0)
        assert bool(compilations) == is_first
