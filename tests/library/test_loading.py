"""Topics load only for libraries that the program has finished importing."""

import subprocess
import sys

PROGRAM = """
import sys
import numpy as np
from ast_xform.core.records import lookup

assert lookup(np.cumsum) and lookup(np.fft.fft)
assert "scipy" not in sys.modules


class LooksUpMidImport:
    def find_spec(self, name, path, target=None):
        lookup(object())


sys.meta_path.insert(0, LooksUpMidImport())
import scipy.special
import scipy.linalg

assert lookup(scipy.special.expit) and lookup(scipy.linalg.expm)
assert "scipy.stats" not in sys.modules
"""


def test_scipy_is_neither_imported_nor_read_half_way():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
