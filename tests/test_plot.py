import io

import networkx as nx
import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qnn
from qnn import plot

TRIANGLE = nx.Graph([(0, 1, {"weight": 8}), (1, 2, {"weight": 1}), (0, 2, {"weight": 2})])


@pytest.fixture
def ax():
    yield Figure().subplots()
    pyplot.close("all")


def drawn(result, ax):
    """Check what every plot promises. Bad mathtext would raise as the figure is rendered."""
    assert result is ax
    assert ax.get_xlabel() and ax.get_ylabel()
    ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_activation(ax):
    drawn(plot.activation([0.3, 2.0], [0.1, 0.9], order=2, shots=100, ax=ax), ax)
    theta, p = ax.lines[0].get_data()
    np.testing.assert_allclose(p, np.sin(theta) ** 8 / (np.sin(theta) ** 8 + np.cos(theta) ** 8))
    assert theta[[0, -1]].tolist() == [0, 2]
    assert ax.containers[0][0].get_xydata().tolist() == [[0.3, 0.1], [2, 0.9]]


def test_loss_of_each_kind_of_model(ax):
    classifier = qnn.RUSClassifier(max_iter=3, random_state=0)
    pipeline = make_pipeline(StandardScaler(), classifier).fit([[0], [1]], [0, 1])
    result = qnn.QAOA(qnn.Problem.from_graph(TRIANGLE, 2), depth=1, seed=0).solve()
    for source, losses in [
        (pipeline, classifier.loss_curve_),
        (result, result.history),
        ([2], [2]),
    ]:
        assert drawn(plot.loss(source, ax=ax), ax).lines[-1].get_ydata().tolist() == losses
    with pytest.raises(ValueError, match="fitted model"):
        plot.loss(qnn.RUSClassifier())


def test_new_figure_by_default(ax):
    assert plot.loss([1, 0]).figure is pyplot.gcf()


def test_regions_have_the_tint_of_their_points(ax):
    X = pd.DataFrame({"$a^$": [0, 1, 0, 1], "b": [0, 0, 1, 1]})
    above = lambda rows: np.where(rows[:, 1] > 0.5, "_up", "$down^$")  # noqa: E731
    drawn(plot.decision_regions(above, X, above(X.to_numpy()), ax=ax), ax)
    assert (ax.get_xlabel(), legend(ax)) == ("$a^$", ["$down^$", "_up"])
    image = ax.images[0].get_array()
    for points, row, height in zip(ax.collections, image[[0, -1]], (0, 1), strict=True):
        assert set(points.get_offsets()[:, 1]) == {height}
        assert np.allclose(row, np.array(to_rgb(points.get_facecolor()[0])) / 4 + 0.75)


def test_regions_of_many_features_pass_through_the_rows(ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 5)) * [1, 10, 100, 1, 1] + 7
    far = lambda rows: rows[:, 2] > 7  # noqa: E731
    drawn(plot.decision_regions(far, X, far(X), resolution=500, ax=ax), ax)
    image, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    for points in ax.collections:
        cells = (
            (points.get_offsets() - (left, bottom)) / (right - left, top - bottom) * 499
        ).round()
        tint = np.array(points.get_facecolor()[0][:3]) / 4 + 0.75
        assert np.allclose(image[tuple(cells.astype(int).T[::-1])], tint)


def test_regions_of_one_feature_spread_the_rows_out(ax):
    drawn(plot.decision_regions(lambda x: x[:, 0] > 1, [[0], [0], [2]], [0, 0, 1], ax=ax), ax)
    assert [c.get_offsets().tolist() for c in ax.collections] == [[[0, 1], [0, 2]], [[2, 3]]]
    assert ax.get_ylabel() == "row"


def test_regions_of_a_table_with_text_and_missing_cells(ax):
    table = pd.DataFrame({"mass": [1, None, 3, 8], "sex": ["f", "m", "f", "m"]})
    model = make_pipeline(qnn.Preparation(drop_first=True), qnn.RUSClassifier(max_iter=2))
    drawn(plot.decision_regions(model.fit(table, [0, 1, 0, 1]), table, [0, 1, 0, 1], ax=ax), ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mass", "sex=m")
    assert ax.collections[1].get_offsets().tolist() == [[3, 1], [8, 1]]


def test_plots_never_use_the_models_device(ax):
    device = qml.device("default.qubit")
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1]
    model = qnn.RUSClassifier(hidden=(), encoding="basis", max_iter=2).fit(X, y)
    qaoa = qnn.QAOA(qnn.Problem.from_graph(TRIANGLE, 2), depth=2, device=device, shots=10)
    with qml.Tracker(device) as tracker:
        plot.decision_regions(model.set_params(device=device), X, y, resolution=5, ax=ax)
        plot.cost_distribution(qaoa, qaoa.ramp(), ax=ax)
        plot.landscape(qaoa, resolution=2, ax=ax)
        plot.circuit(qaoa.qnode, qaoa.ramp(), ax=ax)
    assert not tracker.totals
    assert model.device is device


def test_circuit(ax):
    net = qnn.Network([2, 1], encoding="basis")
    arguments = net.qnode, net.pack([([[0.1], [0.4]], [0.3])]), [1, 0]
    assert "RY\n(0.80)" in [text.get_text() for text in plot.circuit(*arguments).texts]
    pyplot.close("all")
    assert plot.circuit(*arguments, ax=ax) is ax
    assert np.ptp(ax.images[0].get_array()) == 255
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("width", [1, 2, 4])
def test_clusters(ax, width):
    X = np.outer([0, 1, 10, 11, 12], np.ones(width))
    drawn(plot.clusters(X, [0, 0, 1, 1, 1], [X[:2].mean(0), X[2:].mean(0)], ax=ax), ax)
    first, second, centres = (points.get_offsets()[:, 0] for points in ax.collections)
    assert (len(first), len(second), legend(ax)) == (2, 3, ["0", "1", "centre"])
    np.testing.assert_allclose(centres, [first.mean(), second.mean()])


def test_graph(ax):
    G = nx.relabel_nodes(TRIANGLE, {0: "$x^$"})
    drawn(plot.graph(G, {2: 1, 1: 1, "$x^$": 0}, ax=ax), ax)
    inside, between, *nodes = ax.collections
    assert (len(inside.get_segments()), len(between.get_segments())) == (1, 2)
    assert [len(points.get_offsets()) for points in nodes] == [1, 2]
    assert ax.texts[0].get_text() == "$x^$"


def test_cost_distribution(ax):
    qaoa = qnn.QAOA(qnn.Problem.from_graph(TRIANGLE, 2), depth=2, seed=0)
    with pytest.raises(ValueError, match="not been solved"):
        plot.cost_distribution(qaoa)
    qaoa.solve()
    bars = drawn(plot.cost_distribution(qaoa, ax=ax), ax).containers[0]
    mean = sum(bar.get_height() * bar.get_center()[0] for bar in bars)
    assert mean == pytest.approx(qaoa.energy(qaoa.angles_))
    # The costs are 1, 2, 8 and 11, twice each.
    assert (ax.patches[-1].get_data().values * 4).tolist() == [1, 1, 0, 0, 0, 0, 0, 1, 0, 0, 1]


def test_landscape_equals_the_circuit(ax):
    problem = qnn.Problem.from_graph(TRIANGLE, 2)
    gammas, betas = [0.1, 0.2, 0.3], [-0.4, 0.3]
    drawn(plot.landscape(problem, gammas, betas, ax=ax), ax)
    qnode = qnn.QAOA(problem, depth=1, device="default.qubit").qnode
    expected = [[qnode(np.array([[gamma, beta]])) for gamma in gammas] for beta in betas]
    np.testing.assert_allclose(ax.collections[0].get_array(), expected)


def test_regression_fit(ax):
    drawn(plot.regression_fit([1, 2], [3, 5], name="$ per $^", ax=ax), ax)
    assert ax.collections[0].get_offsets().tolist() == [[1, 3], [2, 5]]
    with pytest.raises(ValueError, match=r"predicted must have shape \(2,\)"):
        plot.regression_fit([1, 2], [3], ax=ax)


def test_confusion_matrix_has_actual_classes_in_rows():
    ax = qnn.plot.confusion_matrix(["$a", "$a", "$a", "b"], ["$a", "b", "c", "b"])
    assert [text.get_text() for text in ax.texts] == list("111010000")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a", "b", "c"]
    np.testing.assert_allclose(ax.images[0].get_array()[:2], [[1 / 3] * 3, [0, 1, 0]])
