"""Example calls of every known function, read from `examples/*.txt`.

A line is a call on the samples below. It compiles to native code, unless it follows the heading
`[python]` (it specialises, to Python only) or `[dispatched]`. `# wrt a b` names the samples to
vary, if not all floating ones may be.
"""

import ast
import cmath
import copy
import importlib.util
import inspect
import math
import operator
import statistics
import types
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import (
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    special,
    stats,
)
from scipy.spatial import distance

from ast_xform.core.records import lookup, registry

LEVELS = ("native", "python", "dispatched")
MODULES = {
    **{"np": np, "math": math, "operator": operator, "fft": fft, "integrate": integrate},
    **{"linalg": linalg, "optimize": optimize, "signal": signal, "special": special},
    **{"stats": stats, "interpolate": interpolate, "ndimage": ndimage, "sparse": sparse},
    **{"distance": distance, "statistics": statistics, "cmath": cmath},
}


def _samples():
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.normal(size=shape)

    root, gappy = normal(5, 5), normal(5, 6)
    gappy[0, 1] = gappy[2, 3] = gappy[2, 0] = np.nan
    complex_square = normal(5, 5) + 1j * normal(5, 5)
    return {
        **{"x": 0.7, "y": 1.9, "v": normal(6), "w": normal(6), "b": normal(5), "v3": normal(3)},
        **{"p": random.uniform(1.2, 3, 6), "q": random.uniform(1.2, 3, 6)},
        **{"u": random.uniform(0.1, 0.9, 6), "rising": np.cumsum(random.uniform(0.2, 1, 6)) - 2},
        **{"m": normal(5, 6), "n": normal(6, 5), "t": normal(2, 5, 6), "m3": normal(6, 3)},
        **{"a": normal(5, 5) + 3 * np.eye(5), "spd": root @ root.T / 5 + np.eye(5)},
        **{"batch": normal(2, 5, 5) + 3 * np.eye(5), "gappy": gappy},
        **{"z": normal(6) + 1j * normal(6), "zm": normal(5, 6) + 1j * normal(5, 6)},
        "za": complex_square,
        "hpd": complex_square @ complex_square.conj().T / 5 + np.eye(5),
        **{"i": np.array([2, 0, 2, 4, 1, 3]), "mask": np.array([1, 0, 1, 1, 0, 0], bool)},
    }


SAMPLES = _samples()


@dataclass(frozen=True)
class Example:
    text: str
    level: str
    named: tuple

    @cached_property
    def call(self):
        return ast.parse(self.text, mode="eval").body

    @cached_property
    def parameters(self):
        return _samples_in(self.call)

    @cached_property
    def varied(self):
        floating = [name for name in self.parameters if np.result_type(SAMPLES[name]).kind in "fc"]
        return [name for name in floating if not self.named or name in self.named]

    @property
    def is_composite(self):
        """Whether samples reach the result other than as positional arguments of one call."""
        if not isinstance(self.call, ast.Call):
            return True
        hidden = [name for node in self.call.keywords for name in _samples_in(node)]
        builds_object = (
            self.text.startswith(("interpolate", "np.random", "stats.gaussian"))
            or "sparse" in self.text
        )
        return builds_object or "lambda" in self.text or bool(set(hidden) & set(self.varied))

    def arguments(self):
        return [copy.copy(SAMPLES[name]) for name in self.parameters]

    def outermost(self):
        """The function that is called last, its arguments, and the positions of those to vary."""
        values = {**MODULES, **copy.deepcopy(SAMPLES)}

        def evaluate(node):
            return eval(compile(ast.Expression(node), "<example>", "eval"), values)

        call = self.call
        while isinstance(call, (ast.Subscript, ast.BinOp)):
            call = call.value if isinstance(call, ast.Subscript) else call.left
        if isinstance(call, ast.Attribute):
            return getattr(np.ndarray, call.attr, None), [], {}, []
        fn, nodes = evaluate(call.func), list(call.args)
        owner = getattr(fn, "__self__", None)
        if lookup(fn) is None and not isinstance(owner, (types.ModuleType, types.NoneType)):
            fn, nodes = getattr(type(owner), fn.__name__), [call.func.value, *nodes]
        keywords = {keyword.arg: evaluate(keyword.value) for keyword in call.keywords}
        wrt = [k for k, node in enumerate(nodes) if set(_samples_in(node)) & set(self.varied)]
        return fn, list(map(evaluate, nodes)), keywords, wrt

    def source(self, name):
        """A function of the samples. A procedure gives the array that it has written."""
        header = f"def {name}({', '.join(self.parameters)}):\n"
        if eval(self.text, {**MODULES, **copy.deepcopy(SAMPLES)}) is not None:
            return f"{header}    return {self.text}\n"
        first = self.parameters[0]
        return f"{header}    {first} = {first}.copy()\n    {self.text}\n    return {first}\n"


def _samples_in(node):
    names = [part for part in ast.walk(node) if isinstance(part, ast.Name) and part.id in SAMPLES]
    return list(dict.fromkeys(name.id for name in sorted(names, key=lambda n: n.col_offset)))


def _read(path):
    level = LEVELS[0]
    for line in filter(None, path.read_text().splitlines()):
        if line.strip("[]") in LEVELS:
            level = line.strip("[]")
        else:
            text, _, named = line.partition("  # wrt ")
            yield Example(text, level, tuple(named.split()))


FOLDER = Path(__file__).parent / "examples"
EXAMPLES = [example for path in sorted(FOLDER.glob("*.txt")) for example in _read(path)]


def library_records():
    """The records that `templates/` makes for other people's functions."""
    lookup(object())  # loads the topics

    def module_of(fn):
        return str(getattr(getattr(fn, "__objclass__", fn), "__module__", "numpy"))

    packages = ("builtins", "math", "_operator", "cmath", "statistics", "numpy", "scipy")
    found = [r for r in registry.records.values() if module_of(r.fn).startswith(packages)]
    return [record for record in found if _is_built_in(record)]


def _is_built_in(record):
    rules = [record.partials, record.adjoint, record.tangent, record.definition, record.loops]
    stated = [inspect.getmodule(rule) for rule in [*rules, *record.transposes.values()] if rule]
    return all(module and module.__name__.startswith("ast_xform.") for module in stated)


def functions(folder):
    """Write the examples out as a module, and give each one's function."""
    lines = [f"import {module.__name__} as {name}" for name, module in MODULES.items()]
    lines += [example.source(f"example{k}") for k, example in enumerate(EXAMPLES)]
    path = folder / "library_examples.py"
    path.write_text("\n".join(lines))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {example: getattr(module, f"example{k}") for k, example in enumerate(EXAMPLES)}
