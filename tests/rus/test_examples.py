import numpy as np

import qnn


def test_four_input_neuron(run_example, capsys):
    found = run_example("four_input_neuron.py")
    assert "┤↗₀├" in capsys.readouterr().out
    counts = found["counts"]
    assert abs((counts["10"] + counts["11"]) / 1024 - (1 - 0.6274)) < 0.05
    np.testing.assert_allclose(found["measured"], qnn.activation(found["theta"]), atol=0.07)


def test_or(run_example):
    found = run_example("or_neuron.py")
    assert np.abs(found["outputs"] - [0, 1, 1, 1]).max() < 0.1
    assert found["tracker"].totals["executions"] <= 200


def test_xor_and_parity(run_example):
    found = run_example("xor_and_parity.py")
    assert found["xor"] == found["parity"] == 1


def test_superposition(run_example):
    found = run_example("superposition.py")
    assert len(found["learned"]) == 16 and found["xor"] == (0, 1, 1, 0)
    assert all(labels == outputs for labels, outputs in found["learned"].items())
    np.testing.assert_array_equal(found["decoded"], np.eye(4))


def test_hopfield(run_example):
    found = run_example("hopfield_letters.py")
    assert (found["recalled"] == found["letters"]).all()


def test_torch_digits(run_example):
    assert run_example("torch_digits.py")["accuracy"] >= 0.97


def test_jax_optax(run_example):
    assert run_example("jax_optax.py")["accuracy"] >= 0.97


def test_born_machine(run_example, tmp_path):
    found = run_example("born_machine.py")
    assert found["divergences"]["weight 3"] <= 0.037
    assert found["divergences"]["bars and stripes"] <= 0.115
    assert min(found["valid_shares"].values()) > 0.95
    assert (tmp_path / "born_machine.png").exists()
