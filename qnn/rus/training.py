"""The estimators' training loop. Its whole state is plain data, so that it can be resumed."""

from collections.abc import Iterator
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from qnn._training import Step, progress_bar
from qnn.rus import descent, overfitting, recipes
from qnn.rus.dataset import Dataset
from qnn.rus.losses import Loss
from qnn.rus.network import Network

# Added to a probability, to keep the loss finite. A clipped angle can give exactly 0, and a
# periodic one only comes close.
CLIPPED_SMOOTHING, PERIODIC_SMOOTHING = 1e-4, 1e-9
# The learning rate rises over this many steps, or over this share of them if that is fewer.
WARM_UP_STEPS, WARM_UP_SHARE = 20, 0.1
# A stream has no end to anneal towards. It starts at this share of the learning rate, which then
# falls as 1/√(1 + steps / STREAM_STEPS).
STREAM_RATE, STREAM_STEPS = 0.5, 200
# Below these sizes BLAS threads that wait for a busy core are many times slower than one.
THREADED_QUBITS, THREADED_PARAMS = 15, 2**17
# What a generator is for. With the run's seed and a count, this makes the generator's seed.
_BATCHES, _SHOTS, _DROPOUT, _SUBSET = range(4)

_thread_pools = cache(ThreadpoolController)


def new_state(params: np.ndarray, fingerprint: str | None, seed: int) -> dict[str, Any]:
    """The state before the first step. A stream of rows has no fingerprint."""
    return {
        "seed": seed,
        "fingerprint": fingerprint,
        "mean": np.zeros_like(params),
        "variance": np.zeros_like(params),
        "batch": 0,
        "epoch_loss": 0.0,
        "best_params": params,
        "finished": False,
        "remedy": tuple(overfitting.Remedy()),
        "streamed_weight": 0.0,
        "streamed_rows": 0,
    }


class Training:
    """Adam on a model's `scaled_params_`. The model is whole after every step.

    Args:
        model: An estimator, whose arguments are read and whose state is changed.
        net: Its network.
        loss: Its loss.
        data: The rows to train on. If they are part of a stream, they get one epoch.
        held_out: The rows for early stopping, if any.
    """

    def __init__(
        self, model: Any, net: Network, loss: Loss, data: Dataset, held_out: Dataset | None
    ) -> None:
        self.model, self.net, self.loss, self.data, self.held_out = model, net, loss, data, held_out
        self.stream = model.training_state_["fingerprint"] is None
        self.recipe = recipes.recipe_for(net, loss, None if self.stream else data)
        max_iter = model.n_iter_ + 1 if self.stream else model.max_iter
        if len(data) > (most := self.recipe.most_rows(model.batch_size, max_iter)):
            rng = np.random.default_rng([model.training_state_["seed"], _SUBSET])
            self.data = data = data[rng.choice(len(data), int(most), replace=False)]
        self.batches, self.epochs = self.recipe.schedule(len(data), model.batch_size, max_iter)
        self.total_steps, self.total_weight = self.batches * self.epochs, float(data.weights.sum())
        self.smoothing = CLIPPED_SMOOTHING if net.clip else PERIODIC_SMOOTHING
        if net.neuron.shots:
            self.smoothing = self.recipe.smoothing(net.neuron.shots)
        self.trial_ends, self.masks = [], None
        if recipes.is_wide(net) and not self.stream:
            self.trial_ends = overfitting.trial_ends(data, self.total_steps)
        if recipes.is_wide(net) and model.dropout != 0:
            self.masks = overfitting.Masks(net, [model.training_state_["seed"], _DROPOUT])

    def run(self) -> None:
        """Train until the last epoch, or until the callback returns True."""
        model, net = self.model, self.net
        large = net.n_params >= THREADED_PARAMS
        if net.passing == "qubits":
            large = max(net.sizes[1:-1], default=0) >= THREADED_QUBITS
        bar = progress_bar(model.progress and not self.stream, "training", self.total_steps)
        with bar, _thread_pools().limit(limits=None if large else 1, user_api="blas"):
            bar.update(model.n_steps_)
            for loss in self._steps():
                if model.progress:
                    bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                    bar.update()
                step = model.callback and Step(model.n_steps_, loss, model.params_, model)
                if step and model.callback(step):
                    return

    def _steps(self) -> Iterator[float]:
        """Take each step that is left, and yield its loss."""
        model, data, seed = self.model, self.data, self.model.training_state_["seed"]
        in_trial = np.where(overfitting.sits_out(data), 0, data.weights)
        for index, end in enumerate(self.trial_ends):
            yield from self._phase(in_trial, end)
            remedy = overfitting.Remedy(*model.training_state_["remedy"])
            if model.n_steps_ == end and len(remedy.errors) == index:
                self._seed_shots(seed, 0)
                remedy = overfitting.revised(
                    remedy, self.net, model.scaled_params_, self.loss, data
                )
                if not index:
                    model.regularised_from_ = len(model.loss_curve_)
                model.training_state_ = model.training_state_ | {"remedy": tuple(remedy)}
        yield from self._phase(data.weights, np.inf)

    def _phase(self, weights: np.ndarray, last_step: float) -> Iterator[float]:
        """Steps under one remedy, in whose gradient the rows count by `weights`."""
        model, data, state = self.model, self.data, self.model.training_state_
        remedy, mean_weight, order = overfitting.Remedy(*state["remedy"]), weights.mean(), None
        if self.stream:
            # A part of a stream may be one row, whose weight means something only beside others.
            mean_weight = state["streamed_weight"] / state["streamed_rows"]
        batch, batch_weights, regularisers = data, weights, self._regularisers(remedy)
        while model.n_steps_ < last_step and model.n_iter_ < self.epochs and not state["finished"]:
            if self.batches > 1:
                if order is None or not state["batch"]:
                    rng = np.random.default_rng([state["seed"], _BATCHES, model.n_iter_])
                    order = rng.permutation(len(data))
                rows = order[state["batch"] :: self.batches]
                batch, batch_weights = data[rows], weights[rows]
            yield self._step(batch, batch_weights / (mean_weight * len(batch)), *next(regularisers))
            state = model.training_state_

    def _regularisers(self, remedy: overfitting.Remedy) -> Iterator[tuple[np.ndarray, float]]:
        """Each parameter's decay, and the rate of dropout, for each step from now on."""
        decay, rate = self._decay_and_dropout(remedy)
        if self.trial_ends and len(remedy.errors) == 1:
            old_decay, old_rate = self._decay_and_dropout(overfitting.Remedy())
            while (share := overfitting.eased(self.model.n_steps_, self.total_steps)) < 1:
                yield old_decay + share * (decay - old_decay), old_rate + share * (rate - old_rate)
        yield from repeat((decay, rate))

    def _decay_and_dropout(self, remedy: overfitting.Remedy) -> tuple[np.ndarray, float]:
        model, rate = self.model, self.model.dropout
        if rate == "auto":
            rate = overfitting.scaled_dropout(remedy.dropout, self.net) if self.masks else 0.0
        total_weight = model.training_weight_ if self.stream else self.total_weight
        return model.alpha * self.recipe.decay(total_weight, remedy.boost), rate

    def _step(self, batch: Dataset, weights: np.ndarray, decay: np.ndarray, drop: float) -> float:
        """One step on a batch, whose rows count in the gradient by `weights`.

        The loss that it records is that of all the rows, without the penalty, so that it means the
        same in every phase.
        """
        model, state = self.model, self.model.training_state_
        params, count = model.scaled_params_, model.n_steps_ + 1
        self._seed_shots(state["seed"], count)
        dropout = self.masks.of(batch.keys, count, drop) if self.masks else None
        outputs, pull = self.net.value_and_pullback(params, batch.rows, dropout)
        losses, cotangent = self.loss(outputs, batch.targets, weights, self.smoothing)
        loss_share = float(np.dot(batch.weights, losses)) / self.total_weight

        moments, rate = (state["mean"], state["variance"]), model.learning_rate * self._ramp(count)
        params, mean, variance = descent.step(
            self.recipe.coordinates, params, pull(cotangent), decay, moments, count, rate
        )
        self.recipe.bound(params)
        state = state | {
            "mean": mean,
            "variance": variance,
            "batch": (state["batch"] + 1) % self.batches,
            "epoch_loss": state["epoch_loss"] + loss_share,
        }
        changes: dict[str, Any] = {"scaled_params_": params}
        if not state["batch"]:
            changes["n_iter_"] = model.n_iter_ + 1
            changes["loss_curve_"] = [*model.loss_curve_, state["epoch_loss"]]
            state["epoch_loss"] = 0.0
            if self.held_out is not None:
                changes |= self._stop_early(self.held_out, state, params)
        # One update, so that Ctrl-C cannot leave half a step.
        vars(model).update(changes, training_state_=state, n_steps_=count)
        return loss_share * len(self.data) / len(batch)

    def _seed_shots(self, seed: int, count: int) -> None:
        if self.net.neuron.shots:
            self.net.neuron.executor.rng = np.random.default_rng([seed, _SHOTS, count])

    def _ramp(self, count: int) -> float:
        """The share of the learning rate: it rises, stays, and falls to 0 over the second half."""
        if self.stream:
            return STREAM_RATE / (1 + count / STREAM_STEPS) ** 0.5
        rise = count / min(WARM_UP_STEPS, self.total_steps * WARM_UP_SHARE)
        return min(1, rise, 2 - 2 * (count - 1) / self.total_steps)

    def _stop_early(self, held: Dataset, state: dict[str, Any], params: Any) -> dict[str, Any]:
        """Measure the held-out loss, and note in `state` whether it is the best or has stalled."""
        model, patience = self.model, self.model.n_iter_no_change
        losses, _ = self.loss(
            self.net(params, held.rows), held.targets, held.weights, self.smoothing
        )
        curve = [*model.validation_curve_, float(np.average(losses, weights=held.weights))]
        if curve[-1] <= min(curve):
            state["best_params"] = params
        if len(curve) > patience:
            state["finished"] = min(curve[-patience:]) > min(curve[:-patience]) - model.tol
        last = state["finished"] or len(curve) >= self.epochs
        return {
            "validation_curve_": curve,
            "scaled_params_": state["best_params"] if last else params,
        }
