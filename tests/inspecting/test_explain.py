import html.parser
import random
import sys

import numpy as np
import pytest

import ast_xform as ax

X = np.linspace(0.1, 1.0, 50)


def step(y, k):
    return y - k * np.sin(y)


def loss(k, y, n):
    unused = y * 3
    scale = np.cos(y)
    for _ in range(n):
        y = step(y, k)
    w = np.linalg.svdvals(np.outer(y, scale))
    return w[0] + np.sum(
        y**2,
    )


def line_with(report, text):
    (line,) = [line for line in report.lines if text in line.text]
    return line


def test_generated_python():
    report = ax.explain(ax.grad(loss), 0.1, X, 5)
    first = line_with(report, "def loss")
    assert first.types == {"k": "float", "y": "float64[:]", "n": "int"}
    assert first.active == ["k"]
    assert line_with(report, "unused").places == ["compiled away"]
    assert line_with(report, "scale =").active == []
    assert line_with(report, "y = step").active == ["y"]
    callee = line_with(report, "np.sin")
    assert (callee.function, callee.places) == ("step", ["generated Python"])
    assert len(callee.tape) == ax.source(ax.grad(loss), 0.1, X, 5).count("tape.append")
    assert line_with(report, "y**2").places == []  # it belongs to the line above


def test_native_code():
    report = ax.explain(ax.jit(loss), 0.1, X, 5)
    assert line_with(report, "for _").places == ["native"]
    assert line_with(report, "np.sin").places == ["native", "SIMD", "threads"]
    assert "call-out" in (line := line_with(report, "svdvals")).places
    assert line.reasons == ["svdvals has no native form"]


def noisy(x, log):
    log.append(jitter := random.random())
    y = step(x, jitter)
    return np.sum(y)


def test_a_dispatched_call_is_made_once():
    log, tracer = [], sys.gettrace()
    report = ax.explain(ax.grad(noisy), X, log)
    assert len(log) == 1 and sys.gettrace() is tracer
    assert line_with(report, "jitter :=").reasons
    assert line_with(report, "def step").active == ["y"]
    assert line_with(report, "y = step").types == {"y": "float64[:]"}
    assert line_with(report, "np.sin").places == ["dispatched"]


def mixed(x, n):
    words = f"{x[0]}".split(".")
    total = 0.0
    for i in range(n):
        total += np.sum(step(x, i))
    return total, words


def test_a_split():
    report = ax.explain(ax.jit(mixed), X, 100)
    left = line_with(report, "words =")
    assert left.places == ["plain Python"] and left.reasons and left.types == {"words": "list"}
    assert "native" in line_with(report, "total +=").places
    assert line_with(report, "np.sin").types == {"result": "float64[:]"}


def scribble(x):
    x[0] = 5.0
    print("<script>alert(1)</script>")
    return x[1]


def test_a_specialised_call_is_not_made(capsys):
    x = X.copy()
    ax.explain(ax.grad(lambda k: k * scribble(x)), 1.0)
    assert x[0] == X[0] and not capsys.readouterr().out


def test_plain_python_and_the_transforms_that_it_calls():
    slope = ax.grad(step, 1)

    def outer(k):
        return slope(0.5, k)

    report = ax.explain(outer, 2.0)
    assert line_with(report, "return slope").places == ["plain Python"]
    assert line_with(report, "np.sin").places == ["generated Python"]


def test_a_refusal_is_explained_at_its_line():
    def lost(x):
        return float.fromhex(x.hex())

    report = ax.explain(ax.grad(lost), 1.0)
    assert "refused" in report.summary and line_with(report, "fromhex").reasons


def test_bad_input():
    with pytest.raises(ax.UnsupportedError, match="missing a required argument"):
        ax.explain(ax.grad(loss))
    with pytest.raises(ax.UnsupportedError, match="only a function"):
        ax.explain(X)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_users_text_stays_text_in_html():
    g = ax.grad(scribble)
    report, source = ax.explain(g, X), ax.source(g, X)
    for page in map(Page, [report._repr_html_(), source._repr_html_()]):
        assert "span" in page.tags and "script" not in page.tags
        assert "<script>alert(1)</script>" in page.text
    assert isinstance(source, str) and Page(source._repr_html_()).text == source
    assert "def scribble(x):" in str(report)
