import json

import numpy as np
import pytest

from benchmarks import adbench, speed, transforms, width, workloads
from benchmarks.measure import Timing, leaves


def test_a_table_is_printed_from_real_timings(capsys):
    options = ["--size", "small", "--ours", "autograd", "--peers", "autograd", "--markdown"]
    assert speed.main(["rosenbrock", *options]) == 0
    header, rule, row, _, summary = capsys.readouterr().out.splitlines()
    assert header.count("|") == rule.count("|") == row.count("|")
    assert row.startswith("| rosenbrock | small |") and summary.startswith("Geometric mean")


def test_saved_figures_give_the_same_table_and_a_chart(monkeypatch, capsys, tmp_path):
    def measure(name, who, **options):
        seconds = (1.0, 2.0) if who == "native" else (3.0, 5.0)
        return {size: Timing(1.0, time, []) for size, time in zip(workloads.SIZES, seconds)}

    saved, chart = str(tmp_path / "run.json"), tmp_path / "chart.svg"
    monkeypatch.setattr(speed, "measure", measure)
    assert speed.main(["gmm", "mlp", "--peers", "jax", "--save", saved]) == 0
    table = capsys.readouterr().out
    monkeypatch.delattr(speed, "measure")
    assert speed.main(["--load", saved, "--chart", str(chart)]) == 0
    assert capsys.readouterr().out == table
    assert all(f">{text}<" in chart.read_text() for text in ("gmm", "mlp", "3.0x", "2.5x"))


@pytest.mark.parametrize("transform", transforms.NAMES[:-1])  # float32 changes JAX's settings
def test_both_sides_of_a_transform_compute_the_same(transform):
    workload = workloads.load("logreg")
    args = workload.make_args("small", np.random.default_rng(0))
    args = transforms.arguments(workload, transform, args)
    got = transforms.ours(workload, transform)(*args)
    want = transforms.of_jax(workload, transform, args)(*args)
    assert speed.agree(leaves(got), leaves(want))


def test_the_width_marks_a_result_that_differs(monkeypatch, capsys):
    def measure(name, who, **options):
        seconds = 1.0 if who == "native:hvp" else 2.0
        return {"small": Timing(1.0, seconds, [np.array(seconds)])}

    monkeypatch.setattr(width, "measure", measure)
    assert width.main(["logreg", "--size", "small", "--transforms", "hvp"]) == 0
    assert "~2.00x" in capsys.readouterr().out


def test_a_wrong_gradient_fails_the_run(monkeypatch, capsys):
    def measure(name, who, **options):
        return {"small": Timing(1.0, 1.0, [np.array([1.0 if who == "native" else 2.0])])}

    monkeypatch.setattr(speed, "measure", measure)
    assert speed.main(["rosenbrock"]) == 1
    assert "result differs" in capsys.readouterr().err


@pytest.mark.parametrize(("offset", "status"), [(0.0, 0), (1e-7, 1)])
def test_adbench_holds_figures_to_the_tolerance(tmp_path, offset, status):
    # One standard normal component in one dimension, and one point at 2.
    file = tmp_path / "gmm_one.txt"
    file.write_text("1 1 1  0  0  0  2  1 0")
    gmm = workloads.load("gmm")
    figures = {"objective": gmm.f(*gmm.load(file)), "gradient": [0, 2, -2 + offset]}
    (tmp_path / "expected.json").write_text(json.dumps({file.name: figures}))
    assert adbench.main([str(tmp_path), "--paths", "autograd"]) == status


def test_cost_without_jit_and_missing_peers(monkeypatch, capsys):
    def measure(name, who, **options):
        seconds = {"python": (2.0, 8.0), "plain": (1.0, 1.0)}[who]
        return {size: Timing(1.0, time, []) for size, time in zip(workloads.SIZES, seconds)}

    monkeypatch.setattr(speed, "measure", measure)
    monkeypatch.setattr(speed.importlib.util, "find_spec", lambda name: None)
    assert speed.main(["gmm", "--no-jit"]) == 0
    printed = capsys.readouterr().out
    assert "skipped: JAX, PyTorch, autograd" in printed and "4.00x (worst 8.00x" in printed
