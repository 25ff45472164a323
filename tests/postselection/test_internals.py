"""Each of these fails if PennyLane changes what one name in `internals` relies on."""

import copy

import pennylane as qml
import pytest

from qnn.postselection import internals


def test_running_qnode():
    seen = []

    @qml.qnode(qml.device("default.qubit"))
    def node():
        seen.append([internals.running_qnode(qml.QNode.__call__)])
        seen[-1].append(internals.running_qnode(qml.QNode.construct))
        return qml.probs(wires=0)

    node(), qml.draw(node)()
    assert seen == [[node, node], [None, None]]


def test_a_step_added_while_the_circuit_is_built_is_run():
    @qml.qnode(qml.device("default.mixed"))
    def node():
        node.compile_pipeline.add_transform(qml.noise.insert, qml.BitFlip, 1.0, "end")
        return qml.expval(qml.Z(0))

    assert node() == pytest.approx(-1)


def test_viewed_as():
    class Pipeline(qml.CompilePipeline):
        pass

    class Node(qml.QNode):
        pass

    pipeline = qml.CompilePipeline()
    internals.viewed_as(Pipeline, pipeline).append(qml.transforms.cancel_inverses)
    assert qml.transforms.cancel_inverses in pipeline
    node = internals.viewed_as(Node, qml.QNode(lambda: qml.probs(0), qml.device("default.qubit")))
    assert list(node()) == [1, 0]
    # If copies came to keep their class, this function could go.
    assert type(copy.copy(node)) is qml.QNode


@pytest.mark.parametrize("name", ["default.qubit", "default.mixed"])
def test_split_device(name):
    device = qml.device(name)
    assert internals.split_device(device) == (device, [])
    wrapped = qml.noise.insert(qml.transforms.cancel_inverses(device), qml.RX, op_args=0.1)
    plain, steps = internals.split_device(wrapped)
    assert type(plain) is type(device)
    assert steps == [*wrapped.preprocess_transforms()][-2:]


@pytest.mark.parametrize(
    ("level", "whole"),
    [(0, False), (1, False), ("user", False), ("gradient", True), ("device", True)],
)
def test_is_whole_run(level, whole):
    slices = []

    class Pipeline(qml.CompilePipeline):
        def __getitem__(self, levels):
            slices.append(levels)
            return super().__getitem__(levels)

    class Node(qml.QNode):
        compile_pipeline = Pipeline(qml.transforms.cancel_inverses)

    qml.workflow.construct_batch(Node(lambda: qml.probs(0), qml.device("default.qubit")), level)()
    assert [internals.is_whole_run(each, 1) for each in slices] == [whole]


def test_named_measurement():
    class Named(internals.NamedMeasurement):
        process_state = process_samples = process_counts = None

    node = qml.QNode(lambda: Named(obs=qml.Z(0)), qml.device("default.qubit"))
    assert "postselected(PauliZ)" in str(qml.specs(node)())
