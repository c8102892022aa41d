"""Random nests of loops that sum products, and near misses that must not become matrix products."""

import random

import numpy as np

HEADER = "import math\nimport numpy as np\n"
_SIDE = 26  # of each argument, which leaves room for every index that is drawn
_RANGES = ("{0}", "{0}", "{0}", "1, {0}", "{0} - 1", "2, {0} + 1")
_RARE_RANGES = ("0", "1", "0, {0}, 2", "{0} - 1, -1, -1", "-2, {0} - 2")
_FUNCTIONS = ("math.sin({})", "({} + 0.5)", "abs({})", "{} ** 2", "-{}", "0.3 * {}")
# Statements that change or observe what a sum is made of.
_HAZARDS = (
    *("a[0, 1] = 0.5 * b[1, 0]", "b[2] *= 0.999", "c[1, 1] *= 0.9", "total += 0.01 * c[2, 3]"),
    *("total += 0.01 * math.sin(s)", "s *= 0.99", "s += 0.01", "v[1] = math.tanh(s)"),
    *("if a[1, 1] > 0.5: continue", "if a[2, 1] > 0.5: break", "v = v[::-1]"),
)


def arguments(seed):
    """The sizes depend on the seed modulo 4."""
    draw = np.random.default_rng(seed).normal
    a, b = 0.4 * draw(size=(2, _SIDE, _SIDE))
    n, m, p = [(11, 12, 10), (12, 9, 11), (9, 10, 12), (3, 12, 1)][seed % 4]
    return a, np.asfortranarray(b) if seed % 4 == 1 else b, draw(size=_SIDE), n, m, p


class _Nest:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choose, self.lines = self.random.choice, []

    def sometimes(self, chance):
        return self.random.random() < chance

    def index(self, name):
        odd = (f"{name} - 1", f"{name} + 1", f"2 * {name}", f"-{name}", f"{name} + t", "3")
        return self.choose(odd) if self.sometimes(0.2) else name

    def factor(self, *names):
        if self.sometimes(0.04):
            return self.choose(["(k + 1)", "0.7", "v[k]", "a[k, k]", "a[i + k, 2]"])
        first, second = map(self.index, self.random.sample(names, 2))
        table = self.choose("aabb" * 4 + "c")
        load = self.choose([f"{table}[{first}, {second}]"] * 4 + [f"{table}[{first}][{second}]"])
        return self.choose(_FUNCTIONS).format(load) if self.sometimes(0.2) else load

    def product(self, has_rows):
        factors = [self.factor("i", "k") if has_rows else "v[k]", self.factor("k", "j")]
        factors += [self.choose(["0.5", "v[i]", "v[j]", "v[k]"])] * self.sometimes(0.2)
        return " * ".join(self.random.sample(factors, len(factors)))

    def say(self, depth, line):
        self.lines.append("    " * depth + line)
        if line.endswith(":") and self.sometimes(0.06):
            self.lines.append("    " * (depth + 1) + self.choose(_HAZARDS))

    def loop(self, depth, name):
        bounds = self.choose(_RARE_RANGES if self.sometimes(0.05) else _RANGES)
        stop = "i" if name == "k" and self.sometimes(0.05) else dict(zip("ijk", "nmp"))[name]
        self.say(depth, f"for {name} in range({bounds.format(stop)}):")

    def additions(self, depth, target, has_rows=True):
        forms = ("{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0} = {0} + {1}", "{0} = {1} + {0}")
        for _ in range(self.choose([1, 1, 1, 2])):
            self.say(depth, self.choose(forms).format(target, self.product(has_rows)))

    def onto_a_table(self, depth):
        for k, name in enumerate(self.random.sample("ijk", 3)):
            self.loop(depth + k, name)
        self.additions(depth + 3, f"c[{self.index('i')}, {self.index('j')}]")

    def into_a_number(self, depth):
        for k, name in enumerate(self.random.sample("ij", 2)):
            self.loop(depth + k, name)
        depth += 2
        if self.sometimes(0.25):
            whole = ("a[i] @ b[:, j]", "np.dot(a[i, :p], b[j, 1 : p + 1])", "np.sum(b[i] * a[j])")
            self.say(depth, f"s = {self.choose([*whole, 'np.sum(a[i, j : j + p] * v[:p])'])}")
        else:
            self.say(depth, f"s = {self.choose(['0.0', '0.0', '0', 'v[j]', 'a[i, j]', '0.1 * s'])}")
            self.loop(depth, "k")
            self.additions(depth + 1, "s", has_rows=not self.sometimes(0.15))
        uses = ("c[i, j] = math.tanh(s)", "c[j, i] += s", "total = 0.9 * total + math.cos(s)")
        self.say(depth, self.choose([*uses, "v[j] = math.tanh(s)", "total += max(s, 0.0)"]))

    def onto_rows(self, depth):
        for k, name in enumerate(self.random.sample("ik", 2)):
            self.loop(depth + k, name)
        rows = ("c[i] += {} * b[k]", "c[i, :m] -= {} * b[k, 1 : m + 1]", "c[:, i] += b[:, k] * {}")
        self.say(depth + 2, self.choose(rows).format(self.factor("i", "k")))


def program(seed):
    nest = _Nest(seed)
    nest.say(1, "c, total, s, t, i = np.full(a.shape, 0.1), 0.0, 0.25, 1, 2")
    for _ in range(nest.choose([1, 1, 2])):
        depth = 1 + nest.sometimes(0.3)
        if depth > 1:
            nest.say(1, "for t in range(2):")
        nest.choose([nest.onto_a_table, nest.into_a_number, nest.into_a_number, nest.onto_rows])(
            depth
        )
    nest.say(1, f"return total + np.sum(np.sin(c)) + v @ v{nest.choose(['', '', ' + s'])}")
    return "\n".join(["def f(a, b, v, n, m, p):", *nest.lines, ""])
