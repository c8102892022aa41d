"""The examples in the manual, and those that the README points to, run."""

import doctest
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["derivatives.md", "native.md"])
def test_page(page):
    command = [sys.executable, "-m", "doctest", str(ROOT / "docs" / page)]  # a page may add rules
    assert doctest.DocTestParser().get_examples((ROOT / "docs" / page).read_text())
    subprocess.run(command, check=True)


def test_the_first_example_finds_the_rates():
    command = [sys.executable, str(ROOT / "examples" / "fit_epidemic.py")]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "def grad_misfit(" in printed
    assert "fitted [0.35 0.1 ]" in printed
