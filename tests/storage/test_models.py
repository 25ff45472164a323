"""Every kind of model comes back from a file as it was, and on the simulator."""

import math
import zipfile

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import qnn

X, y = load_iris(return_X_y=True, as_frame=True)
X, y = X[::5], np.array(["a", "b", "c"], dtype=object)[y[::5]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.qnn"


@pytest.fixture
def copied(path):
    def copy(model, **options):
        qnn.save(model, path)
        return qnn.load(path, **options)

    return copy


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (qnn.RUSClassifier((3, 2), tries=math.inf, max_iter=3, early_stopping=True), y),
        (qnn.RUSClassifier(shots=200, max_iter=3, random_state=np.random.RandomState(0)), y),
        (qnn.QAOAClustering(3, random_state=0), None),
        (qnn.QAOAClustering(2, metric="mahalanobis", random_state=0), None),
        (qnn.QAOARegressor(encoding="binary", random_state=0), np.arange(30.0)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_estimators(copied, model, target):
    assert repr(copied(clone(model))).split(" at 0x")[0] == repr(model).split(" at 0x")[0]
    loaded = copied(model.fit(X, target))
    assert set(vars(loaded)) == set(vars(model))
    for name in vars(model):
        if name.endswith("_"):
            np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))


@pytest.mark.parametrize("name", ["MaxAbsScaler", "MinMaxScaler", "RobustScaler", "StandardScaler"])
def test_pipelines(copied, name):
    steps = getattr(preprocessing, name)(), PCA(2), qnn.RUSClassifier(max_iter=2)
    pipeline = make_pipeline(*steps).fit(X, y)
    np.testing.assert_array_equal(copied(pipeline).predict_proba(X), pipeline.predict_proba(X))


def test_network_with_its_parameters(copied):
    net = qnn.Network([2, 2, 1], order=2, tries=2, encoding="basis")
    loaded, params = copied((net, net.init(0)))
    assert loaded(params, [1, 0]) == net(net.init(0), [1, 0])


def test_hopfield(copied):
    memory = qnn.Hopfield([[1, 1, 1, 0, 0, 0], [1, 0, 1, 0, 1, 0]], order=3, seed=0)
    assert copied(memory).recall([1, 1, 1, 0, 0, 1]).tolist() == [1, 1, 1, 0, 0, 0]
    np.testing.assert_equal(copied(memory).get_params(), memory.get_params())


@pytest.mark.parametrize(
    "problem",
    [
        qnn.Problem.from_graph(nx.grid_2d_graph(2, 2), 3, edges="similarity"),
        qnn.Problem.from_qubo(np.arange(16).reshape(4, 4) - 7, one_hot=[[3, 1]], offset=2),
    ],
)
def test_qaoa_its_problem_and_its_results(copied, problem):
    qaoa = qnn.QAOA(problem, depth=2, mixer="ring", seed=0)
    result = qaoa.solve()
    loaded, loaded_result, evaluation = copied([qaoa, result, qaoa.evaluate()])
    np.testing.assert_equal(vars(loaded_result), vars(result))
    assert loaded.problem.cost(result.assignment) == result.cost
    assert loaded.evaluate() == evaluation == qaoa.evaluate()


@pytest.mark.parametrize(
    "build",
    [
        lambda: qnn.torch.RUSLayer(2, 3, order=2),
        lambda: qnn.torch.RUSLayer(2, 1).double(),
        lambda: qnn.torch.RUSNetwork(qnn.Network([2, 2, 1])),
    ],
)
def test_torch_modules(copied, build):
    module = build()
    x = torch.rand(5, 2, dtype=next(module.parameters()).dtype)
    stream = torch.get_rng_state()
    loaded = copied(module)
    assert torch.equal(torch.get_rng_state(), stream)
    assert torch.equal(loaded(x), module(x))
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    assert copied(module, device="default.qubit").qdevice == "default.qubit"


@pytest.mark.parametrize("device", ["ibm:fake_manila", qml.device("default.qubit")], ids=type)
def test_device_is_not_saved_and_can_be_named(copied, path, device):
    classifier = qnn.RUSClassifier(max_iter=1, callback=lambda step: None).fit(X, y)
    models = [
        classifier.set_params(device=device),
        qnn.Network([1, 1], device=device),
        qnn.QAOA(qnn.Problem.from_qubo([[1]]), device=device),
    ]
    assert [model.get_params()["device"] for model in copied(models)] == [None] * 3
    with zipfile.ZipFile(path) as archive:
        assert b"device" not in archive.read("qnn.json")
    assert all(model.get_params()["device"] is device for model in qnn.load(path, device))
    with pytest.raises(ValueError, match=r"^Unknown device"):
        qnn.load(path, "abacus")


@pytest.mark.parametrize("last_step", [1, 4, 7])
def test_checkpoint_resumes_to_the_unbroken_result(path, last_step):
    settings = {"batch_size": 8, "max_iter": 4, "shots": 100, "random_state": 0}
    checkpoint = qnn.Checkpoint(path, seconds=0)

    def crash(step):
        checkpoint(step)
        if step.index == last_step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        qnn.RUSClassifier(callback=crash, **settings).fit(X, y)
    resumed, unbroken = qnn.load(path), qnn.RUSClassifier(**settings).fit(X, y)
    assert resumed.n_steps_ == last_step
    np.testing.assert_array_equal(resumed.resume(X, y).params_, unbroken.params_)
    assert resumed.loss_curve_ == unbroken.loss_curve_


def test_checkpoint_waits_between_writes_and_holds_the_pipeline(path):
    pipeline = make_pipeline(preprocessing.MinMaxScaler(), qnn.RUSClassifier(max_iter=5))
    pipeline[-1].set_params(callback=qnn.Checkpoint(path, seconds=1e6, pipeline=pipeline))
    pipeline.fit(X, y)
    saved = qnn.load(path)
    assert saved[-1].n_steps_ == 1
    np.testing.assert_array_equal(saved[0].transform(X), pipeline[0].transform(X))


def test_checkpoint_of_qaoa_holds_its_angles(path):
    qaoa = qnn.QAOA(qnn.Problem.from_graph(nx.cycle_graph(5), 2), depth=2, seed=0)
    result = qaoa.solve(callback=qnn.Checkpoint(path, seconds=0))
    loaded, angles = qnn.load(path)
    assert loaded.energy(angles) == pytest.approx(qaoa.energy(result.angles))
