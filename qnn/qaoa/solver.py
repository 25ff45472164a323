"""The quantum approximate optimisation algorithm, on any device."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import isbox

from qnn import _arrays, _checks
from qnn._configurable import Configurable
from qnn._internals import tracing
from qnn._training import Callback, Step, progress_bar
from qnn.devices.executor import Executor, executor_for, wire_labels
from qnn.devices.kinds import PortableDeviceMixin
from qnn.devices.measured import measured
from qnn.qaoa import objectives, tasks
from qnn.qaoa.angles import default_ramp, growth, interpolate
from qnn.qaoa.circuit import XY_MIXERS, layered_circuit
from qnn.qaoa.objectives import MEAN
from qnn.qaoa.problem import Problem
from qnn.qaoa.results import Evaluation, Result, Tuning, best_sample, compare
from qnn.qaoa.sampler import shots_for
from qnn.qaoa.tapes import n_wires
from qnn.qaoa.tuning import DEFAULT_STEPS, DEFAULT_TOL, Start, Tuner

IDEAL_DEPTH, NOISY_DEPTH = 10, 1


class QAOA(PortableDeviceMixin, Configurable):
    """Minimise a `Problem` by sampling |γ, β⟩ = Πₗ exp(−iβₗB)·exp(−iγₗC)·|start⟩.

    Groups start in Dicke states (W states, if one-hot) and mix under `qml.qaoa.xy_mixer`, so that
    every state is valid (Wang et al., arXiv 1904.09314). Free bits start in |+⟩ and mix under
    `x_mixer` (Farhi et al., arXiv 1411.4028). Angles have shape (depth, 2), γ then β, in the cost's
    own units. These starts are at the top of the mixers' spectra, so good γ and β have opposite
    signs. Assigning to an argument, as in `qaoa.device = dev`, applies it and keeps `angles_`.

    Args:
        problem: What to minimise.
        depth: The number of layers. By default 10, or 1 on a noisy device.
        mixer: "complete" (also "xy") or "ring": the graph of each group's XY mixer. "x" frees
            every bit and adds the penalty instead. "auto" is "x" given a penalty, else "complete".
        penalty: The weight of (Σx − k)² for each group, under "x". The default makes the optimum
            valid.
        device: None, a PennyLane device or its name, a Qiskit backend, or "ibm:NAME".
        shots: Shots a circuit. With None, energies are exact where the device allows, and `solve`
            draws one shot for every 8 states, from 128 to 4,096.
        seed: Makes samples and restarts repeat.

    Attributes:
        angles_: The angles last tuned, or those of the last finished step if that was cut short.

    Example:
        >>> problem = qnn.Problem.from_graph(networkx.cycle_graph(5), n_clusters=3)
        >>> qnn.QAOA(problem, seed=0).solve().cost
        0.0
    """

    def __init__(
        self,
        problem: Problem,
        depth: int | None = None,
        mixer: str = "auto",
        penalty: float | None = None,
        device: Any = None,
        shots: int | None = None,
        seed: _checks.Seed = None,
    ) -> None:
        if not isinstance(problem, Problem):
            raise ValueError(
                "problem must come from qnn.Problem.from_qubo, from_graph, from_terms or "
                f"from_hamiltonian; got {type(problem).__name__}."
            )
        _checks.choice("mixer", mixer, ("auto", "xy", *XY_MIXERS, "x"))
        if penalty is not None:
            _checks.number("penalty", penalty)
            if mixer not in ("auto", "x"):
                raise ValueError(
                    f"A penalty goes with mixer='x'; got mixer={mixer!r}, which needs none."
                )
        constrained = bool(problem.encoding.constraints)
        if mixer not in ("auto", "x") and not constrained:
            raise ValueError(
                f"mixer={mixer!r} moves set bits within a group, and the problem has none. Give it "
                "choose= to fix how many bits are set, or one_hot=; or leave mixer out."
            )
        self.angles_: np.ndarray | None = None
        shots = None if shots is None else _checks.integer("shots", shots)
        self._depth = None if depth is None else _checks.integer("depth", depth)
        self._executor = executor_for(device, seed)
        penalised = constrained and (mixer == "x" or penalty is not None)
        # What the circuit encodes.
        self._encoded = problem.penalised(penalty) if penalised else problem
        xy_mixer = "ring" if mixer == "ring" else "complete"
        self._instance = tasks.Instance(self._encoded, xy_mixer, self._executor.hardware)
        self._arguments = {"problem": problem, "depth": self._depth, "mixer": mixer}
        self._arguments |= {"penalty": penalty, "device": device, "shots": shots, "seed": seed}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "qnode"}

    @property
    def depth(self) -> int:
        """The number of layers that `solve` tunes."""
        return self._depth or (NOISY_DEPTH if tasks.is_noisy(self._executor) else IDEAL_DEPTH)

    @cached_property
    def qnode(self) -> qml.QNode:
        """The circuit, from angles to the mean of the cost Hamiltonian (with any penalty)."""
        encoded, instance = self._encoded, self._instance
        device = self._executor.open(n_wires(encoded.encoding, instance.compact))
        labels = wire_labels(device)
        if instance.compact:
            circuit = instance.tapes.quantum_function(labels)
        else:
            circuit = layered_circuit(
                encoded.hamiltonian(), encoded.encoding, instance.mixer, labels
            )

        def qaoa(angles: Any) -> Any:
            self._check_shape(qml.math.shape(_arrays.floating(angles)))
            return circuit(angles)

        return qml.QNode(qaoa, device, shots=self._shots)

    def ramp(self) -> np.ndarray:
        """The linear schedule that `solve` starts from."""
        return default_ramp(self._encoded, self._instance.mixer, self.depth) / self._units

    def energy(self, angles: Any) -> Any:
        """The mean cost, with any penalty. Differentiable under autograd, torch and jax.

        Past the size of a whole state, the built-in simulator is still exact at depth 1 for a
        quadratic cost on bits and one-hot variables, and wherever each term's light cone fits.
        There, and with shots or noise, there are first derivatives only. Under an XY mixer, shots
        that noise left invalid are dropped first.
        """
        angles = _arrays.floating(angles)
        foreign = _arrays.interface(angles) in ("torch", "jax")
        if self._differentiates_qnode(angles, foreign):
            _arrays.inspect(partial(_checks.finite, "angles"), angles)
            return self.qnode(angles)
        if not isbox(angles) and not foreign:
            return self._value(angles)
        self._check_shape(tuple(angles.shape))
        flat = angles.reshape(-1)
        return measured(self._measure, flat, 1)[0]

    def _differentiates_qnode(self, angles: Any, foreign: bool) -> bool:
        """Whether to leave derivatives to PennyLane: for higher ones, or a device's own method."""
        nested = isbox(angles) and tracing(angles).order > 1
        if self._executor.builtin and not nested and not foreign:
            return False
        whole_state = tasks.Counts(self._instance, angles, None)
        exact = not self._shots and not tasks.is_noisy(self._executor)
        return exact and self._executor.fits(whole_state)

    def _measure(self, settings: np.ndarray, gradient: bool) -> np.ndarray:
        each = settings.reshape(len(settings), -1, 2)
        rows = [np.append(*self.value_and_grad(a)) if gradient else [self._value(a)] for a in each]
        return np.array(rows)[:, None]

    def _value(self, angles: Any) -> float:
        task = tasks.Value(self._instance, self._scaled(angles), self._shots, MEAN)
        return self._own(_answer(self._executor, task))

    def value_and_grad(self, angles: Any) -> tuple[float, np.ndarray]:
        """`energy` and its gradient: exact on the simulator, else from one batch of shifts."""
        task = tasks.Gradient(self._instance, self._scaled(angles), self._shots, MEAN)
        value, gradient = _answer(self._executor, task)
        return self._own(value), gradient * self._encoded.scale * self._units

    def distribution(self, angles: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Every valid state's cost and exact probability, from the simulator.

        In the penalty form the probabilities add up to the valid share. `angles` default to
        `angles_`.
        """
        task = tasks.Distribution(self._instance, self._scaled(angles), None, self.problem)
        costs, probabilities = _answer(executor_for(), task)
        return costs + self.problem.offset, probabilities

    def evaluate(self, angles: Any = None) -> Evaluation:
        """A diagnostic, which looks at every state's cost. `angles` default to `angles_`.

        It is exact on the simulator, and runs one circuit on any other device.
        """
        problem = self.problem
        task = tasks.Distribution(self._instance, self._scaled(angles), self._shots, problem)
        # A circuit or a table that is too large is refused before anything is sent.
        tasks.require_room(self._executor, task)
        every_cost = problem.polynomial.table(problem.encoding)
        ((costs, shares),) = self._executor.run([task])
        uniform = problem.n_states / self._encoded.n_states
        return compare(every_cost, costs, shares, uniform, problem.offset)

    def solve(self, angles: Any = None, **options: Any) -> Result:
        """Tune the angles, sample the circuit once, and return the cheapest valid sample.

        Args:
            angles: A warm start, as for `tune`.
            **options: The other arguments of `tune`, such as `objective` and `restarts`.
        """
        if misplaced := [name for name in options if name in self._arguments]:
            raise TypeError(f"{misplaced[0]} is an argument of qnn.QAOA(...), not of solve().")
        shots = self._shots or shots_for(self._encoded.n_states)
        final = tasks.Counts(self._instance, self._scaled(self.ramp()), shots)
        # A device that is too small says so now, not after the tuning.
        tasks.require_room(self._executor, final)
        tuning = self.tune(angles, **options)
        final.angles = tuning.angles * self._units
        (outcomes,) = self._executor.run([final])
        valid = tasks.valid_for(self.problem, outcomes, shots)
        return best_sample(self.problem, valid, shots, tuning)

    def tune(
        self,
        angles: Any = None,
        *,
        objective: str = "auto",
        alpha: float = 0.1,
        eta: float = 4.0,
        restarts: int = 0,
        grow: bool = True,
        max_steps: int | None = None,
        tol: float = DEFAULT_TOL,
        tune_on: str = "auto",
        gradient: str = "auto",
        callback: Callback | None = None,
        progress: bool = False,
        n_jobs: int | None = None,
    ) -> Tuning:
        """Find good angles, for a problem of any size, and keep them in `angles_`.

        On the simulator the objective weighs every valid state's cost. Past the memory, the mean
        is exact by a closed form or light cones where `energy` is, and otherwise small parts of
        the problem stand in for it.

        Args:
            angles: A warm start, interpolated if its depth differs. By default, `ramp()`.
            objective: "mean", "gibbs" or "cvar". "auto" is "gibbs" where the simulator holds
                the whole state, and otherwise "mean".
            alpha: The share of cheapest shots that "cvar" averages.
            eta: The inverse temperature of "gibbs", in units of 1 / `problem.scale`.
            restarts: Further starts: up to depth 3 mostly from the angles' whole period, and
                beyond it more and more near the first. The least loss wins.
            grow: On the simulator and without `angles`, tune 2 layers first, then interpolate to
                about twice as many, and so on.
            max_steps: The most steps for each start and depth. 0 keeps the start as it is.
            tol: L-BFGS stops when a step gains less than this share of the scaled loss.
            tune_on: "simulator" or "device". "auto" never spends a device's time on tuning.
            gradient: "adjoint", on the simulator; "spsa" (the default there) or
                "parameter-shift", which tune on the device with one batch a step.
            callback: Called with a `qnn.Step` after each step. Return True to stop tuning.
            progress: Show a bar.
            n_jobs: Processes for restarts on the simulator. The result does not depend on it.
        """
        gradient = self._gradient_method(tune_on, gradient)
        goal = objectives.checked(objective, alpha, eta)
        steps = DEFAULT_STEPS[gradient] if max_steps is None else max_steps
        limits = _checks.integer("max_steps", steps, 0), _checks.number("tol", tol)
        restarts = _checks.integer("restarts", restarts, 0)
        start = self._scaled(self.ramp() if angles is None else angles, any_depth=True)
        depth, rng = self._depth or len(start), self._executor.rng
        start = interpolate(start, depth)
        self.angles_ = start / self._units
        if not steps:
            return Tuning(self.angles_.copy(), [], None)

        if gradient == "adjoint":
            tuner = Tuner.on_simulator(self._instance, goal, depth, *limits, rng)
            depths = growth(depth) if grow and angles is None else [depth]
        else:
            on_device = self._executor, self._instance, goal, gradient, *limits, self._shots
            tuner, depths = Tuner.on_device(*on_device), [depth]
        history: list[float] = []
        with progress_bar(progress, "QAOA") as bar:
            report = self._reporter(depth, tuner.measured_share, history, bar.update, callback)
            best = tuner.best(Start(start, depths), restarts, report, n_jobs)
        self.angles_ = _padded(best, depth) / self._units
        return Tuning(self.angles_.copy(), history, tuner.place)

    def _gradient_method(self, tune_on: str, gradient: str) -> str:
        _checks.choice("tune_on", tune_on, ("auto", "simulator", "device"))
        if _checks.choice("gradient", gradient, ("auto", *DEFAULT_STEPS)) == "auto":
            exact = self._executor.builtin and not self._shots
            return "spsa" if tune_on == "device" and not exact else "adjoint"
        if tune_on not in ("auto", "simulator" if gradient == "adjoint" else "device"):
            raise ValueError(
                "gradient='adjoint' tunes on the simulator, and the others on the device; "
                f"got gradient={gradient!r} with tune_on={tune_on!r}."
            )
        return gradient

    def _reporter(
        self,
        depth: int,
        share: float,
        history: list[float],
        tick: Callable[[], Any],
        callback: Callback | None,
    ) -> Callable[[float, np.ndarray], bool]:
        def report(loss: float, scaled: np.ndarray) -> bool:
            self.angles_ = _padded(scaled, depth) / self._units
            history.append(self._own(share * loss))
            tick()
            step = Step(len(history), history[-1], self.angles_.copy(), self)
            return callback is not None and bool(callback(step))

        return report

    @property
    def _shots(self) -> int | None:
        return self._executor.shots(self._arguments["shots"])

    @cached_property
    def _units(self) -> np.ndarray:
        return np.array([self._encoded.scale, 1.0])

    def _own(self, scaled_cost: float) -> float:
        return self._encoded.moments[0] + self._encoded.scale * scaled_cost

    def _scaled(self, angles: Any, any_depth: bool = False) -> np.ndarray:
        if angles is None and self.angles_ is None:
            raise ValueError("There are no angles yet: pass some, or call solve() or tune() first.")
        angles = np.asarray(_arrays.floating(self.angles_ if angles is None else angles), float)
        self._check_shape(angles.shape, any_depth)
        _checks.finite("angles", angles)
        return angles * self._units

    def _check_shape(self, shape: tuple[int, ...], any_depth: bool = False) -> None:
        depth = None if any_depth else self._depth
        if len(shape) != 2 or shape[1] != 2 or not shape[0] or depth not in (None, shape[0]):
            raise ValueError(
                f"angles must have shape ({depth or 'depth'}, 2), one row of gamma and beta for "
                f"each layer; got {tuple(shape)}."
            )


def _answer(executor: Executor, task: Any) -> Any:
    tasks.require_room(executor, task)
    return executor.run([task])[0]


def _padded(angles: np.ndarray, depth: int) -> np.ndarray:
    """The same state from `depth` layers: a layer with zero angles does nothing."""
    return np.concatenate([angles, np.zeros((depth - len(angles), 2))])
