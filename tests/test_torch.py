import copy
import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.autograd import forward_ad

import qnn
from qnn.torch import RUSLayer, RUSNetwork

WAYS = [
    {},
    {"diff_method": "backprop"},
    {"diff_method": "parameter-shift"},
    {"qdevice": "default.qubit"},
    {"qdevice": "default.qubit", "diff_method": "backprop"},
    {"qdevice": "lightning.qubit"},
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def formula(layer, x):
    theta, power = x @ layer.weight.T + layer.bias, 2 ** (layer.order + 1)
    return theta.sin() ** power / (theta.sin() ** power + theta.cos() ** power)


@pytest.mark.parametrize("options", WAYS)
def test_gradients_reach_an_earlier_layer(options):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), RUSLayer(2, 2, order=2, **options))
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.float64, 1e-10)):
        x = torch.randn(5, 2, dtype=dtype, requires_grad=True)
        sources = [x, *model.to(dtype).parameters()]
        results = model(x), formula(model[1], model[0](x))
        found, expected = ((y, *torch.autograd.grad(y.square().sum(), sources)) for y in results)
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)
    assert torch.autograd.gradcheck(model, x[:1])
    for shape in [(2,), (1, 2), (3, 4, 2), (0, 2)]:
        x = torch.randn(shape, dtype=dtype)
        torch.testing.assert_close(model[1](x), formula(model[1], x))


def test_second_derivatives_and_torch_func():
    layer, x = RUSLayer(3, 2, dtype=torch.float64), torch.randn(4, 3, dtype=torch.float64)
    assert torch.autograd.gradgradcheck(layer, x.requires_grad_())
    found = torch.func.vmap(torch.func.jacrev(layer))(x)
    torch.testing.assert_close(
        found, torch.func.vmap(torch.func.jacrev(lambda r: formula(layer, r)))(x)
    )


@pytest.mark.parametrize("order", range(1, 11))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_finite_in_low_precision(order, dtype):
    layer = RUSLayer(1, 1, order, dtype=dtype)
    layer.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    x = (torch.arange(-8, 9)[:, None] * torch.pi / 8).to(dtype).requires_grad_()
    y = layer(x)
    y.sum().backward()
    assert y.dtype == dtype and x.grad.isfinite().all()
    assert y[8].item() == pytest.approx(0) and y[12].item() == pytest.approx(1)


def test_compiles_as_one_graph():
    layer, x = RUSLayer(3, 2, order=2), torch.randn(4, 3)
    results = torch.compile(layer, fullgraph=True, backend="aot_eager")(x), formula(layer, x)
    found, expected = (torch.autograd.grad(y.sum(), layer.weight) for y in results)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("qdevice", ["lightning.qubit", qml.device("lightning.qubit", wires=2)])
def test_copies_of_a_used_layer(qdevice):
    layer, x = RUSLayer(2, 3, qdevice=qdevice), torch.randn(2, 2)
    expected = layer(x)
    fresh = RUSLayer(2, 3)
    fresh.load_state_dict(layer.state_dict())
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), fresh]
    torch.nn.init.zeros_(layer.weight)
    for each in copies:
        torch.testing.assert_close(each(x), expected)


def test_moving_to_a_device_later():
    layer, x, device = RUSLayer(2, 3), torch.randn(4, 2), qml.device("default.qubit", seed=0)
    exact = layer(x)
    layer.qdevice, layer.shots = device, 5000
    with qml.Tracker(device) as tracker:
        sampled = layer(x)
        sampled.sum().backward()
        with torch.no_grad():
            layer(x)
    assert (tracker.totals["batches"], tracker.totals["executions"]) == (2, 12 * 5 + 12)
    assert 0 < (sampled - exact).abs().max() < 0.05
    with pytest.raises(ValueError, match="shots must be"):
        layer.shots = -1
    assert layer.shots == 5000


@pytest.mark.parametrize("order", [1, 3])
def test_from_linear(order):
    linear, x = torch.nn.Linear(4, 3, dtype=torch.float64), torch.randn(50, 4, dtype=torch.float64)
    found = RUSLayer.from_linear(linear, order)(x)
    torch.testing.assert_close(found, linear(x).sigmoid(), atol=0.02 / 4 ** (order - 1), rtol=0)


@pytest.mark.parametrize("order", [1, 3])
def test_a_deep_stack_learns(order):
    x = torch.randn(200, 4)
    y = (x[:, 0] * x[:, 1] > 0).long()
    middle = [RUSLayer(16, 16, order) for _ in range(4)]
    model = torch.nn.Sequential(RUSLayer(4, 16, order), *middle, torch.nn.Linear(16, 2))
    optimiser = torch.optim.Adam(model.parameters(), 0.01 / 2**order)
    for _ in range(300):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    assert (model(x).argmax(1) == y).float().mean() > 0.93


def test_a_network_as_a_module():
    net = qnn.Network([2, 2, 1])
    module, x = RUSNetwork(net, net.init(0)).double(), np.array([[0.2, 0.9], [1.0, -1.0]])
    expected = qml.grad(lambda p: net(p, x).sum())(net.init(0))
    module.qdevice = "default.qubit"
    module = pickle.loads(pickle.dumps(module))
    module(torch.tensor(x)).sum().backward()
    assert module.qdevice == "default.qubit" and list(module.state_dict()) == ["params"]
    np.testing.assert_allclose(module.params.grad, expected, atol=1e-6)


def test_forward_mode():
    layer, x = RUSLayer(3, 2, dtype=torch.float64), torch.randn(3, dtype=torch.float64)
    expected = torch.func.hessian(lambda row: formula(layer, row))(x)
    torch.testing.assert_close(torch.func.hessian(layer)(x), expected)


@pytest.mark.parametrize("make", [lambda: RUSLayer(2, 1), lambda: RUSNetwork(qnn.Network([2, 1]))])
def test_shots_follow_torchs_seed_and_settings_take_effect(make):
    module, x = make(), torch.randn(20, 2)
    exact = torch.compile(module, backend="aot_eager")(x)
    module.order = 2
    assert not torch.allclose(module(x), exact)
    module.shots, draws = 200, []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(module(x))
    assert draws[0].equal(draws[1]) and not draws[0].equal(draws[2])


def test_forward_mode_through_parameter_shift_is_refused():
    layer = RUSLayer(3, 2, diff_method="parameter-shift").requires_grad_(False)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        layer(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


@pytest.mark.parametrize("order", [1, 3])
def test_from_linear_is_on_the_sigmoids_side_at_every_logit(order):
    linear = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
    torch.nn.init.ones_(linear.weight)
    logits = torch.linspace(-300, 300, 1000, dtype=torch.float64)[:, None]
    layer = RUSLayer.from_linear(linear, order)
    assert ((layer(logits) > 0.5) == (logits > 0)).all()
    assert layer(torch.tensor([15.0]).double()).item() > 0.999
    layer.clip = False
    assert not ((layer(logits) > 0.5) == (logits > 0)).all()


@pytest.mark.parametrize("options", WAYS)
def test_stacked_layers_are_a_network_that_passes_probabilities(options):
    layers = [RUSLayer(*sizes, clip=True, **options).double() for sizes in [(2, 5), (5, 1)]]
    net = qnn.Network([2, 5, 1], passing="probabilities", clip=True)
    x = 5 * torch.randn(4, 2, dtype=torch.float64)
    params = net.pack([(layer.weight.T, layer.bias) for layer in layers])
    results = torch.nn.Sequential(*layers)(x), net(params, x)
    found, expected = ((y, *torch.autograd.grad(y.sum(), layers[0].weight)) for y in results)
    torch.testing.assert_close(found, expected)


def test_a_layer_with_no_bias(tmp_path):
    layer, x = RUSLayer(3, 2, bias=False, clip=True), torch.randn(5, 3)
    assert layer.bias is None and list(layer.state_dict()) == ["weight"]
    qnn.save(layer, tmp_path / "layer.qnn")
    expected = qnn.activation((x @ layer.weight.T).clip(0, torch.pi / 2))
    torch.testing.assert_close(qnn.load(tmp_path / "layer.qnn")(x), expected)


def test_sizes_cannot_be_assigned():
    for module, name in [
        (RUSLayer(2, 1), "in_features"),
        (RUSNetwork(qnn.Network([2, 1])), "sizes"),
    ]:
        with pytest.raises(ValueError, match="cannot be changed"):
            setattr(module, name, 3)


@pytest.mark.parametrize("method", ["backprop", "parameter-shift"])
def test_inputs_are_checked_inside_torch_func(method):
    net = qnn.Network([2, 2, 1], encoding="basis", diff_method=method)
    params, bits = torch.tensor(net.init(0).numpy()), torch.eye(2, dtype=torch.float64)
    mapped = torch.func.vmap(lambda row: net(params, row))
    torch.testing.assert_close(mapped(bits), net(params, bits))
    in_rows = torch.func.grad(lambda rows: net(params, rows).sum())
    expected = torch.autograd.functional.jacobian(lambda rows: net(params, rows).sum(), bits)
    torch.testing.assert_close(in_rows(bits), expected)
    for transformed in (mapped, in_rows, torch.func.vmap(in_rows)):
        with pytest.raises(ValueError, match="must be bits"):
            transformed(bits / 2)


def test_a_network_in_half_precision_feeds_the_next_module():
    model = torch.nn.Sequential(RUSNetwork(qnn.Network([2, 2, 1])), torch.nn.Linear(1, 1))
    x = torch.randn(5, 2)
    expected = model(x)
    torch.testing.assert_close(model.bfloat16()(x.bfloat16()).float(), expected, atol=0.05, rtol=0)
