"""Files that version 1 of the format wrote still load. Never write them again: add a version."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import qnn

# The estimators were fitted to these rows: classes aaabbb, and the line 2·x₁ − x₂ + 3.
X = np.array([[0, 0], [0, 1], [1, 0], [4, 4], [4, 5], [5, 4.0]])
CLASSES = list("aaabbb")
# The neurons have w = (0.1, 0.4, 0.7, 0.15) and b = 0.1, so this row gives θ = 1.05.
ROW = [1, 0, 1, 1]


def load(name):
    return qnn.load(Path(__file__).parent / "version1" / f"{name}.qnn")


def test_classifier():
    assert load("classifier").predict(X).tolist() == CLASSES


def test_checkpoint():
    model = load("checkpoint")
    assert model.n_steps_ == 7
    assert model.resume(X, CLASSES).predict(X).tolist() == CLASSES
    assert model.n_steps_ == 60


def test_clustering():
    assert load("clustering").predict([[1, 1], [6, 6]]).tolist() == [0, 1]


def test_regressor():
    assert load("regressor").predict([[10, 1]]) == pytest.approx([22])


def test_model_saved_by_a_command():
    # price = 2·size + 5·[red] + 1, and the median size was 4.
    rows = pd.DataFrame({"colour": ["red", "blue"], "size": [10, None]})
    assert load("command").predict(rows) == pytest.approx([26, 9])


def test_network():
    net, params = load("network")
    assert net(params, ROW) == pytest.approx([0.9884140577])
    assert net.success_probability(params, ROW) == pytest.approx(1)


def test_torch_modules():
    for module in load("torch"):
        assert module(torch.tensor(ROW, dtype=torch.float64)).item() == pytest.approx(0.9023096176)


def test_hopfield():
    assert load("hopfield").recall([1, 1, 1, 0, 0, 1]).tolist() == [1, 1, 1, 0, 0, 0]


def test_qaoa():
    qaoa, result, evaluation = load("qaoa")
    assert load("problem").cost(result.assignment) == result.cost == 1
    assert qaoa.evaluate().p_optimum == pytest.approx(evaluation.p_optimum)
