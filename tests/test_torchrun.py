"""Two processes under torchrun train one model."""

import json
import subprocess
import sys

import pytest

import pdedsl

SMALL = {"encoder_width": 32, "encoder_layers": 2, "estimator_width": 32, "estimator_layers": 2, "latent": 8}
DARCY = "-div(nu*grad(u)) = 1\nx in [0, 1], 9 points\ny in [0, 1], 9 points\nu = 0 on boundary\ngiven nu(x, y)\n"
# Each process notes its share of the signals, and the weights that its own copy of the network ends with.
PROGRAM = f"""
import gc, json, pathlib, torch, torch._dynamo, pdedsl
from pdedsl.learn import loop

def noted(task, *rest, run=loop.run):
    history = run(task, *rest)
    record["shares"].append([signal for part in task.parts for signal in part])
    record["weights"].append([weights.sum().item() for weights in task.network.parameters()])
    return history

record, loop.run = {{"shares": [], "weights": []}}, noted
torch.distributed.init_process_group("gloo")
record["paper"] = pdedsl.train("constant", "data.nc", method="paper", epochs=30, network={SMALL}, device="cpu").scores
record["steady"] = pdedsl.train({DARCY!r}, n=40, epochs=10, device="cpu").scores
try:
    pdedsl.train("constant", output="data.nc")
except pdedsl.InputError as error:
    record["error"] = str(error)
pathlib.Path(f"{{torch.distributed.get_rank()}}.json").write_text(json.dumps(record))
gc.collect()
torch.distributed.destroy_process_group()
"""


def torchrun(folder, *arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launch, "--nproc-per-node=2", *arguments], cwd=folder, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_command_reaches_the_one_process_score(tmp_path):
    pdedsl.simulate("constant", tmp_path / "data.nc", n=300, noise=0.05)
    alone = pdedsl.train("constant", tmp_path / "data.nc")
    scores = json.loads(torchrun(tmp_path, "-m", "pdedsl", "train", "constant", "--data", "data.nc", "--json"))
    assert scores["parameter_mse"] == pytest.approx(alone.scores["parameter_mse"], rel=0.02)
    data = pdedsl.simulate("constant", n=100, noise=0.05, seed=1)
    both = [pdedsl.evaluate(model, data, refine=False).parameter_mse for model in (tmp_path / "constant.model", alone)]
    assert both[0] == pytest.approx(both[1], rel=0.1)


def test_processes_split_the_signals_and_keep_one_network(tmp_path):
    pdedsl.simulate("constant", tmp_path / "data.nc", n=400)
    (tmp_path / "program.py").write_text(PROGRAM)
    torchrun(tmp_path, "program.py")
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    shares = zip(first.pop("shares"), second.pop("shares"), (162, 20), strict=True)
    assert first == second and "not a folder" in first["error"]
    for own, other, size in shares:
        assert not set(own) & set(other) and len(own) == len(other) == size
    paper = pdedsl.train("constant", tmp_path / "data.nc", method="paper", epochs=30, network=SMALL)
    assert first["paper"]["parameter_mse"] == pytest.approx(paper.scores["parameter_mse"], rel=0.15)
    steady = pdedsl.train(DARCY, n=40, epochs=10)
    assert first["steady"]["prediction_relative_l2"] < 1.5 * steady.scores["prediction_relative_l2"]
