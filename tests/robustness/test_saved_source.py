"""Source as people save it, in a folder or a zip file, and the lines that warnings name."""

import importlib
import sys
import warnings
import zipfile

import numpy as np
import pytest

import ast_xform as ax
from ast_xform.testing.recording import RecordingBackend

TEXT = """\
def f(é):
    t = 0.0; unit = "µm"
    for i in range(3):
        if é > 0.1: t = t + \\
é * é * (i + 1)
    return t
"""
FILES = {
    "crlf": TEXT.replace("\n", "\r\n").replace("    ", "\t").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "latin": f"# coding: latin-1\n{TEXT}".encode("latin-1"),
    "breaks": f"\x0c\n# \u2028\n{TEXT}".encode(),
}
if sys.version_info >= (3, 14):
    FILES["lazy"] = TEXT.replace("f(é)", "f(é: Missing) -> Missing").encode()
    template = 'y = np.ones(2) * é; é = t"{np.mean(y)}".values[0]'
    FILES["template"] = f"import numpy as np\n{TEXT}".replace('unit = "µm"', template).encode()


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("kind", FILES)
def test_each_transform_reads_the_file(kind, is_zipped, tmp_path, monkeypatch):
    name, place = f"saved_{kind}_{is_zipped}", tmp_path / "données 表"
    if is_zipped:
        with zipfile.ZipFile(place, "w") as archive:
            archive.writestr(f"{name}.py", FILES[kind])
    else:
        place.mkdir()
        (place / f"{name}.py").write_bytes(FILES[kind])
    monkeypatch.syspath_prepend(place)
    f = importlib.import_module(name).f
    assert ax.optimize(f)(0.5) == ax.to_graph(f)(0.5) == 1.5
    assert ax.grad(f)(0.5) == ax.grad(f).dispatched(0.5) == 6
    if kind != "template":
        assert RecordingBackend().record(ax.to_graph(f), 0.5)(0.5) == 1.5


def entropy(p):
    logs = np.log(p)
    return np.sum(np.where(p > 0, logs, 0))


def test_numpy_warns_at_the_users_line():
    gradient = ax.value_and_grad(entropy)
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as seen:
            gradient(np.array([0.0, 0.5]))
        assert "divide by zero encountered in log" in [str(w.message) for w in seen]
        line = entropy.__code__.co_firstlineno + 1
        assert {(w.filename, w.lineno) for w in seen} == {(__file__, line)}
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        gradient(np.array([0.0, 0.5]))
