"""Random programs that stress what the specialised path is delicate about.

They alias, overlap and overwrite arrays inside every kind of control flow, on sizes on both sides
of the limits for unrolling and for a vector's width. Their values stay bounded and smooth.
"""

import random

import numpy as np

HEADER = """
import math
import numpy as np


def squash(v):
    return v / (1.0 + v * v)


def relax(u, k):
    for i in range(1, len(u)):
        u[i] = np.tanh(u[i] + k * u[i - 1])


def first_above(u, limit):
    for i in range(len(u)):
        if u[i] > limit:
            return u[i] * 0.5
    return limit * 0.25


def same(u):
    return u
"""
FIRST_ON_ELEMENTS = 100_000  # the first seed that gives loops over single elements
SCALARS, VECTORS, MATRICES = ("a", "b", "c"), ("u", "v", "w"), ("m", "p")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.indices = []
        self.loops = 0
        self.counters = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def fill(self, *templates, depth=0):
        """One of the templates, with each placeholder expanded."""
        makers = {
            "S": lambda: self.scalar(depth),
            "V": lambda: self.vector(depth),
            "M": lambda: self.matrix(depth),
            "I": self.index,
            "C": self.condition,
            "s": lambda: self.pick(*SCALARS),
            "v": lambda: self.pick(*VECTORS),
            "m": lambda: self.pick(*MATRICES),
        }
        first, *rest = self.pick(*templates).split("$")
        return first + "".join(makers[part[0]]() + part[1:] for part in rest)

    def index(self):
        return self.pick(
            "0", "-1", "1", "n - 2", *self.indices * 2, *[f"{i} - 1" for i in self.indices]
        )

    def condition(self):
        plain = ["$s > 0.13", "$v[$I] < 0.21", "$s < 0.37 and $v[$I] > -0.19", "n > 4"]
        return self.fill(*plain, *[f"{i} % 2 == 1" for i in self.indices])

    def scalar(self, depth):
        if depth <= 0:
            return self.fill("$s", "$s", "0.7", "$v[$I]", "$m[$I, $I]", "$m[$I][$I]")
        return self.fill(
            "($S + $S)", "($S * $S)", "($S - $S)", "math.sin($S)", "squash($S)", "np.tanh($S)",
            "np.mean($V)", "np.mean($M)", "(np.dot($V, $V) / n)", "($S if $C else $S)",
            "first_above($v, 0.31)", "max($S, 0.11)", "np.mean($V[1:] * $V[:-1])", "np.max($V)",
            "(sum(e * e for e in $v) / n)", "np.sum($V[$v > 0.03]) / n", "np.mean($M[::2, 1:])",
            depth=depth - 1,
        )  # fmt: skip

    def vector(self, depth):
        if depth <= 0:
            return self.fill("$v", "$v", "$v", "$v[::-1]", "$m[$I]", "$m[:, $I]", "data")
        return self.fill(
            "($V + $V)", "($V * $V)", "($S * $V)", "np.sin($V)", "squash($V)", "($V - $S)",
            "$M.mean(axis=0)", "$M.mean(axis=1)", "($M @ $V / n)", "($V @ $M / n)", "$V[picks]",
            "np.where($v > 0.07, $V, $V)", "np.concatenate([$V[1:], $V[:1]])", "$V.copy()",
            "np.array([e * $s for e in $v])", "np.exp(-$V ** 2)", "same($V)",
            depth=depth - 1,
        )  # fmt: skip

    def matrix(self, depth):
        if depth <= 0:
            return self.fill("$m", "$m", "$m.T", "$m[::-1]")
        return self.fill(
            "($M + $M)", "($M * $V)", "($M * $V[:, None])", "np.cos($M)", "np.outer($V, $V)",
            "($M @ $M / n)", "$M[picks]", "$M[:, picks]", "$M.copy()", "($S * $M)",
            depth=depth - 1,
        )  # fmt: skip

    def simple(self):
        return self.fill(
            "$s = squash($S)", "$s += 0.1 * squash($S)", "$s *= math.cos($S)", "a, b = b, a",
            "$v = np.sin($V)", "$v = $v", "$v = $v[::-1]", "$v = $m[$I]", "u, v = v, u",
            "$v += 0.1 * np.sin($V)", "$v *= np.cos($V)", "$v[$I] = squash($S)",
            "$v[$I] += 0.1 * squash($S)", "$v[$I] *= np.cos($S)", "$v[1:] = $v[:-1]",
            "$v[1:-1] += 0.1 * np.sin($V[2:] - $V[:-2])", "$v[:] = np.sin($V)",
            "$v[picks] = np.sin($V)", "$v[$v > 0.23] = 0.41", "$v[picks] *= 0.9",
            "$m = np.sin($M)", "$m = $m.T", "$m[$I] = np.sin($V)", "$m[:, $I] += 0.1 * np.sin($V)",
            "$m[$I, $I] = squash($S)", "$m -= 0.1 * np.sin($M)", "relax($v, $s)",
            "$m[1:-1, 1:-1] += 0.1 * np.sin($m[2:, 1:-1] + $m[1:-1, :-2])", "$v = np.zeros(n)",
            "$v[:$I] *= 0.8", "work[$I] = squash($S)", "$v = np.sin(work)",
            depth=self.pick(0, 1, 1, 2),
        )  # fmt: skip

    def block(self, count, depth):
        return [line for _ in range(count) for line in self.statement(depth)]

    def nested(self, depth):
        return [f"    {line}" for line in self.block(self.random.randint(1, 3), depth - 1)]

    def statement(self, depth):
        kind = self.random.random() if depth else 1
        if kind < 0.12:
            otherwise = ["else:", *self.nested(depth)] if self.random.random() < 0.5 else []
            return [f"if {self.condition()}:", *self.nested(depth), *otherwise]
        if kind < 0.32:
            return self.loop(depth)
        if kind < 0.38:
            jump = self.pick("break", "continue", "return a * u[0]") if self.loops else "return b"
            return [f"if {self.condition()}:", f"    {jump}"]
        return [self.simple()]

    def loop(self, depth):
        self.counters += 1
        i = f"i{self.counters}"
        header = self.pick(
            [f"for {i} in range(n):"],
            [f"for {i} in range(2):"],
            [f"for {i} in range(n - 1, 0, -2):"],
            [f"for {i} in reversed(range(1, n)):"],
            [f"for {i}, c in enumerate(data):"],
            [f"{i} = 0", f"while {i} < 2:", f"    {i} += 1"],
        )
        self.indices.append(i)
        self.loops += 1
        body = self.nested(depth)
        self.loops -= 1
        self.indices.pop()
        return header + body


class ElementWriter(Writer):
    """Loops over single elements, which native code runs as SIMD if they are independent."""

    def index(self):
        shifted = [f"{i}{shift}" for i in self.indices for shift in ("", "", "", " - 1", " + 1")]
        others = [
            "0",
            *[f"picks[{i}]" for i in self.indices],
            *[f"n - 1 - {i}" for i in self.indices],
        ]
        return self.pick(*shifted, self.pick(*others))

    def scalar(self, depth):
        if depth <= 0:
            return self.fill("s", "c", "0.7", "$v[$I]", "data[$I]", "$m[$I, $I]", "$m[$I][$I]")
        return self.fill(
            "($S + $S)", "($S * $S)", "math.sin($S)", "squash($S)", "($S if $C else $S)",
            "max($S, 0.11)", "math.sqrt(2.0 + math.cos($S))",
            depth=depth - 1,
        )  # fmt: skip

    def condition(self):
        return self.fill("c > 0.13", "$v[$I] < 0.21", *[f"{i} % 2 == 1" for i in self.indices])

    def simple(self):
        return self.fill(
            "c = squash($S)", "a += 0.01 * squash($S)", "b -= 0.01 * squash($S)",
            "$v[$I] = squash($S)", "$v[$I] += 0.01 * squash($S)", "$m[$I, $I] = squash($S)",
            "work[$I] = squash($S)", "c = squash(c + $S)",
            depth=self.pick(1, 2),
        )  # fmt: skip

    def statement(self, depth):
        kind = self.random.random()
        if not self.loops or (self.loops == 1 and depth and kind < 0.2):
            return self.loop(depth)
        if depth and kind < 0.35:
            return [f"if {self.condition()}:", *self.nested(depth)]
        if kind > 0.95:
            return [f"if {self.condition()}:", f"    {self.pick('break', 'continue')}"]
        return [self.simple()]

    def loop(self, depth):
        self.counters += 1
        self.indices.append(i := f"i{self.counters}")
        self.loops += 1
        start = [f"    c = data[{i}] * s"] * (self.loops == 1)
        body = self.nested(depth)
        self.loops -= 1
        self.indices.pop()
        bounds = self.pick("n - 1", "1, n - 1", "1, n - 1", "n - 2, 0, -1", "0, n - 1, 2")
        return [f"for {i} in range({bounds}):", *start, *body, *["c = 0.2"] * (not self.loops)]


def program(seed):
    """The source of a module that defines `f(x, y, s, data, picks, work)`."""
    writer = (ElementWriter if seed >= FIRST_ON_ELEMENTS else Writer)(seed)
    lines = [
        "n = len(x)",
        "a, b, c = s, 0.4, x[0]",
        writer.pick("u, v, w = x, np.cos(x), data * s", "u, v, w = np.sin(x), x * x, y[0] + 0.0"),
        writer.pick("m, p = y, np.cos(y)", "m, p = np.sin(y), np.outer(x, data)"),
        *writer.block(writer.random.randint(2, 7), 3),
        writer.fill(
            "return a + b * c + np.sum(u * v + np.sin(w)) + np.sum(m * p)", "return $S", depth=2
        ),
    ]
    body = "".join(f"    {line}\n" for line in lines)
    return f"{HEADER}\n\ndef f(x, y, s, data, picks, work):\n{body}"


def arguments(seed):
    rng = np.random.default_rng(seed)
    n = (11, 19, 19, 70)[seed % 4] if seed >= FIRST_ON_ELEMENTS else (3, 4, 7, 19)[seed % 4]
    x, y, data, work = (rng.uniform(-1, 1, shape) for shape in (n, (n, n), n, n))
    return x, y, float(rng.uniform(-1, 1)), data, rng.integers(-n, n, size=n), work
