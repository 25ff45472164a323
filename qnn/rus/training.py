"""The classifier's training loop. Its whole state is plain data, so that it can be resumed."""

import hashlib
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from qnn import _checks, _split
from qnn._adam import Adam
from qnn._training import Step, progress_bar
from qnn.rus.network import Network

# Keeps the loss finite where the shots show an outcome not at all.
SMOOTHING = 1e-9
ANCHOR = 0.01
ADAM = Adam(momentum=0.9, variance_momentum=0.99)
FEWEST_STEPS, MOST_STEPS, HARDWARE_STEPS = 150, 3000, 30
# The penalty stops growing below this many rows, or a truth table could not be fitted.
PENALTY_ROWS = 200

_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Dataset:
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray) -> "Dataset":
        return Dataset(self.rows[index], self.labels[index], self.weights[index])

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in (self.rows, self.labels.astype(np.int64), self.weights):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def check_options(model: Any) -> None:
    _checks.number("learning_rate", model.learning_rate, exclusive=True)
    _checks.number("alpha", model.alpha)
    _checks.number("tol", model.tol)
    _checks.integer("n_iter_no_change", model.n_iter_no_change)
    for name in ("batch_size", "max_iter"):
        if getattr(model, name) != "auto":
            _checks.integer(f"{name}, if not 'auto',", getattr(model, name))
    for name in ("clip", "early_stopping", "warm_start", "progress"):
        _checks.choice(name, getattr(model, name), (False, True, np.False_, np.True_))
    if _checks.number("validation_fraction", model.validation_fraction, exclusive=True) >= 1:
        raise ValueError(f"validation_fraction must be below 1; got {model.validation_fraction}.")
    if model.callback is not None and not callable(model.callback):
        raise ValueError(f"callback must be a function of one Step; got {model.callback!r}.")


def class_probabilities(outputs: np.ndarray, smoothing: float = 1e-300) -> np.ndarray:
    scores = (np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs) + smoothing
    return scores / scores.sum(1, keepdims=True)


def cross_entropy(outputs: np.ndarray, data: Dataset, smoothing: float) -> tuple[float, np.ndarray]:
    """The weighted sum of the rows' losses, and its gradient in the outputs."""
    if outputs.shape[1] == 1:
        sign = 2 * data.labels - 1
        right = 1 - data.labels + sign * outputs[:, 0] + smoothing
        return -data.weights @ np.log(right), (-sign * data.weights / right)[:, None]
    chosen = (np.arange(len(outputs)), data.labels)
    right, total = outputs[chosen] + smoothing, outputs.sum(1) + outputs.shape[1] * smoothing
    gradient = np.repeat((data.weights / total)[:, None], outputs.shape[1], axis=1)
    gradient[chosen] -= data.weights / right
    # Only ratios decide the class. Left free, the outputs sink below a device's noise.
    log_total = np.log(total)
    gradient += (2 * ANCHOR * data.weights * log_total / total)[:, None]
    return data.weights @ (log_total - np.log(right) + ANCHOR * log_total**2), gradient


def start(params: np.ndarray, data: Dataset, rng: np.random.Generator) -> dict[str, Any]:
    return {
        "seed": int(rng.integers(2**62)),
        "fingerprint": data.fingerprint(),
        "mean": np.zeros_like(params),
        "variance": np.zeros_like(params),
        "batch": 0,
        "epoch_loss": 0.0,
        "best_params": params,
        "finished": False,
    }


def split(model: Any, data: Dataset) -> tuple[Dataset, Dataset | None]:
    """The training rows, and under early stopping the same share of each class held out."""
    if not model.early_stopping:
        return data, None
    rng = np.random.default_rng(model.training_state_["seed"])
    held = _split.held_out(data.labels, model.validation_fraction, rng.permutation(len(data)))
    if not held.any():
        raise ValueError(
            f"validation_fraction={model.validation_fraction} holds out none of the {len(data)} "
            "rows. Raise it, or turn early_stopping off."
        )
    return data[~held], data[held]


def _schedule(model: Any, n_rows: int, hardware: bool) -> tuple[int, int]:
    """Steps an epoch, and epochs."""
    size = model.batch_size
    if size == "auto":
        size = n_rows if n_rows <= 128 else min(max(64, n_rows // 32), 256)
    batches = math.ceil(n_rows / size)
    if model.max_iter != "auto":
        return batches, model.max_iter
    steps = HARDWARE_STEPS if hardware else min(max(FEWEST_STEPS, 50 * batches), MOST_STEPS)
    return batches, math.ceil(steps / batches)


def _ramp(step: int, steps: int) -> float:
    """Rises over the first steps, and falls to zero over the second half."""
    return min(1, step / min(20, steps / 10), 2 - 2 * (step - 1) / steps)


def _scales(net: Network) -> tuple[np.ndarray, np.ndarray]:
    """Which parameters are weights, and each one's share of the step.

    Adam moves all of a neuron's weights at once. With many inputs a full step would carry its
    angle round the activation's period.
    """
    is_weight, share = np.zeros(net.n_params), np.ones(net.n_params)
    for (marks, _), (weights, _) in zip(net.unpack(is_weight), net.unpack(share), strict=True):
        marks[:], weights[:] = 1, len(weights) ** -0.6
    return is_weight, share


def run(model: Any, net: Network, data: Dataset, held_out: Dataset | None) -> None:
    """Train until the last epoch. The model is whole after every step."""
    batches, epochs = _schedule(model, len(data), net.neuron.executor.hardware)
    total_weight, width = data.weights.sum(), 0.5**model.order
    # The activation's width halves with each order, and so do useful weights and steps.
    is_weight, share = _scales(net)
    decay = is_weight * model.alpha / (max(total_weight, PENALTY_ROWS) * width**2)
    shots = net.neuron.shots
    smoothing = 1 / shots if shots else SMOOTHING
    state, order = model.training_state_, None
    # The products are small, and BLAS threads that wait for a busy core are many times slower.
    threads = None if max(net.sizes[1:-1], default=0) > 14 else 1
    bar = progress_bar(model.progress, "training", epochs * batches)
    with bar, _thread_pools().limit(limits=threads, user_api="blas"):
        bar.update(model.n_steps_)
        while model.n_iter_ < epochs and not state["finished"]:
            steps = model.n_steps_ + 1
            if batches > 1 and (order is None or not state["batch"]):
                rng = np.random.default_rng([state["seed"], 0, model.n_iter_])
                order = rng.permutation(len(data))
            batch = data if order is None else data[order[state["batch"] :: batches]]
            if shots:
                net.neuron.executor.rng = np.random.default_rng([state["seed"], 1, steps])

            params = model.params_
            outputs, pull = net.value_and_pullback(params, batch.rows)
            loss, cotangent = cross_entropy(outputs, batch, smoothing)
            weight = batch.weights.sum()
            shrink = decay * params
            gradient = pull(cotangent) / weight + shrink
            loss = float(loss / weight + 0.5 * shrink @ params)

            direction, mean, variance = ADAM.step(gradient, state["mean"], state["variance"], steps)
            rate = model.learning_rate * width * _ramp(steps, epochs * batches)
            state = state | {
                "mean": mean,
                "variance": variance,
                "batch": (state["batch"] + 1) % batches,
                "epoch_loss": state["epoch_loss"] + loss * float(weight / total_weight),
            }
            changes = {"params_": params - rate * share * direction}
            if not state["batch"]:
                changes["n_iter_"] = model.n_iter_ + 1
                changes["loss_curve_"] = [*model.loss_curve_, state["epoch_loss"]]
                state["epoch_loss"] = 0.0
                if held_out is not None:
                    found, _ = cross_entropy(
                        net(changes["params_"], held_out.rows), held_out, smoothing
                    )
                    found = float(found / held_out.weights.sum())
                    changes |= _stop_early(model, state, changes["params_"], found, epochs)
            # One update, so that Ctrl-C cannot leave half a step.
            vars(model).update(changes, training_state_=state, n_steps_=steps)

            if model.progress:
                bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                bar.update()
            if model.callback and model.callback(Step(steps, loss, model.params_.copy(), model)):
                return


def _stop_early(
    model: Any, state: dict[str, Any], params: np.ndarray, loss: float, epochs: int
) -> dict[str, Any]:
    curve, patience = [*model.validation_curve_, loss], model.n_iter_no_change
    if loss <= min(curve):
        state["best_params"] = params
    stalled = len(curve) > patience and min(curve[-patience:]) > min(curve[:-patience]) - model.tol
    state["finished"] = stalled
    last = stalled or len(curve) >= epochs
    return {"validation_curve_": curve, "params_": state["best_params"] if last else params}
