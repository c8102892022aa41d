"""Workloads, a module each.

A module has `f` in plain NumPy, the positions `WRT` to differentiate, `make_args(size, rng)`, and
`PEERS`, which maps a library to a maker of that gradient as an expert in the library would write
it. A library is imported only when its maker is called. A batched workload has `IN_AXES` in place
of `WRT`, and its peers give the results of the batch. The `STANDARD` ones also have the size
"huge", which is ten times the work of "large". One with `STRICT = False` has no single kernel.
"""

import importlib
import pkgutil
from types import ModuleType

_MODULES = [info.name for info in pkgutil.iter_modules(__path__) if info.name[0] != "_"]
BATCHED = tuple(name for name in _MODULES if name.startswith("vmap_"))
NAMES = tuple(name for name in _MODULES if name not in BATCHED)
SIZES = ("small", "large")
STANDARD = (
    *("ba", "cholesky", "diode_newton", "gauss_seidel", "gmm", "heat2d"),
    *("lennard_jones", "logreg", "lstm", "mlp", "rk4_fit", "rosenbrock"),
)


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
