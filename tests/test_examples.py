"""Each example runs as a command, and reaches its answer."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import fitting

EXAMPLES = Path(__file__).parent.parent / "examples"
ANSWERS = {
    "batched_pipes": ["solved 12000 pipes; exponents 1.00 to 2.00"],
    "calibrate_predators": ["within three standard errors: 4 of 4"],
    "cluster_gradient": ["fitted [1.2 3.  2. ] on 2 workers"],
    "custom_pass": ["rewritten:  3.000000e-11"],
    "custom_rule": ["settles at [ 0.5 -0.2  0.1  0.7]"],
    "fit_epidemic": ["def grad_misfit(", "fitted [0.35 0.1 ]"],
    "inverse_heat": ["off by 2%"],
    "sharded_jax": ["on 4 devices"],
    "train_network": ["accuracy on unseen points: 100%"],
}


@pytest.mark.parametrize("name", sorted(file.stem for file in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path):
    command = [sys.executable, str(EXAMPLES / f"{name}.py")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(answer in done.stdout for answer in ANSWERS[name]), done.stdout
    assert (tmp_path / f"{name}.png").exists() == (f"wrote {name}.png" in done.stdout)
    assert f"{name}.py" in (EXAMPLES / "README.md").read_text()


def test_the_fitting_benchmark_reaches_the_answer(capsys):
    assert fitting.main(["2"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("| 2 |")
