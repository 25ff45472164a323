"""The quantum approximate optimisation algorithm, on any device."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import isbox

from qnn import _arrays, _bits, _checks
from qnn._training import Callback, Step, progress_bar
from qnn.devices.executor import executor_for, wire_labels
from qnn.devices.kinds import portable
from qnn.devices.measured import measured
from qnn.qaoa import objectives
from qnn.qaoa.angles import default_ramp, growth, interpolate
from qnn.qaoa.circuit import XY_MIXERS, layered_circuit
from qnn.qaoa.measurement import Circuits, Outcomes, is_noisy, require_room, require_survivors
from qnn.qaoa.problem import Problem
from qnn.qaoa.results import Evaluation, Result, compare
from qnn.qaoa.sampler import shots_for
from qnn.qaoa.simulation import Simulation, cost_table
from qnn.qaoa.tuning import DEFAULT_STEPS, Tuner, scattered
from qnn.simulator import engine

IDEAL_DEPTH, NOISY_DEPTH = 10, 1


class QAOA:
    """Minimise a `Problem` by sampling |γ, β⟩ = Πₗ exp(−iβₗB)·exp(−iγₗC)·|start⟩.

    One-hot groups start in W states and mix under `qml.qaoa.xy_mixer`, so that every state is
    valid (Wang et al., arXiv 1904.09314). Free bits start in |+⟩ and mix under `x_mixer`
    (Farhi et al., arXiv 1411.4028). Angles have shape (depth, 2), γ then β, in the cost's own
    units. These starts are the mixers' top states, so good γ and β have opposite signs.

    Args:
        problem: What to minimise.
        depth: The number of layers. By default 10, or 1 on a noisy device.
        mixer: "complete" (also "xy") or "ring": the graph of each group's XY mixer. "x" frees
            every bit and adds the penalty instead. "auto" is "x" given a penalty, else "complete".
        penalty: The weight of (Σx − 1)² for each group, under "x". The default makes the optimum
            valid.
        device: None, a PennyLane device or its name, a Qiskit backend, or "ibm:NAME".
        shots: Shots a circuit. With None, energies are exact where the device allows, and `solve`
            draws one shot for every 8 states, from 128 to 4,096.
        seed: Makes samples and restarts repeat.

    Attributes:
        angles_: The angles of the last `solve`, or of its last finished step if it was cut short.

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
                "problem must come from qnn.Problem.from_qubo or from_graph; "
                f"got {type(problem).__name__}."
            )
        _checks.choice("mixer", mixer, ("auto", "xy", *XY_MIXERS, "x"))
        if penalty is not None:
            _checks.number("penalty", penalty)
            if mixer not in ("auto", "x"):
                raise ValueError(
                    f"A penalty goes with mixer='x'; got mixer={mixer!r}, which needs none."
                )
        self.problem, self.mixer, self.penalty = problem, mixer, penalty
        self.device, self.seed = device, seed
        self.shots = None if shots is None else _checks.integer("shots", shots)
        self.angles_: np.ndarray | None = None
        self._depth = None if depth is None else _checks.integer("depth", depth)
        self._executor = executor_for(device, seed)
        self._xy = "ring" if mixer == "ring" else "complete"
        # What the circuit encodes.
        self._encoded = problem
        if problem.encoding.groups and (mixer == "x" or penalty is not None):
            self._encoded = problem.penalised(penalty)

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """The constructor's arguments."""
        names = ("problem", "mixer", "penalty", "device", "shots", "seed")
        return {"depth": self._depth} | {name: getattr(self, name) for name in names}

    def set_params(self, **params: Any) -> "QAOA":
        """Change arguments, such as `device`, and keep `angles_`."""
        self.__dict__ = vars(type(self)(**self.get_params() | params)) | {"angles_": self.angles_}
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("qnode", "_simulation")}
        return state | {"device": portable(self.device)}

    @property
    def depth(self) -> int:
        """The number of layers that `solve` tunes."""
        return self._depth or (NOISY_DEPTH if is_noisy(self._executor) else IDEAL_DEPTH)

    @cached_property
    def qnode(self) -> qml.QNode:
        """The circuit, from angles to the mean of the cost Hamiltonian (with any penalty)."""
        device = self._executor.open(self.problem.n_qubits)
        circuit = layered_circuit(self._encoded, self._xy, wire_labels(device))

        def qaoa(angles: Any) -> Any:
            self._check_shape(qml.math.shape(angles))
            return circuit(angles)

        return qml.QNode(qaoa, device, shots=self._shots)

    def ramp(self) -> np.ndarray:
        """The linear schedule that `solve` starts from."""
        return default_ramp(self._encoded, self._xy, self.depth) / self._units

    def energy(self, angles: Any) -> Any:
        """The mean cost, with any penalty. Differentiable under autograd, torch and jax.

        Under an XY mixer, shots that noise left not one-hot are dropped first. With shots or
        noise there are first derivatives only.
        """
        angles = _arrays.floating(angles)
        nested = isbox(angles) and isbox(angles._value)
        foreign = _arrays.interface(angles) in ("torch", "jax")
        exact = not self._shots and not is_noisy(self._executor)
        if exact and (nested or foreign or not self._executor.builtin):
            require_room(self._executor, self.problem.n_qubits)
            _arrays.inspect(partial(_checks.finite, "angles"), angles)
            return self.qnode(angles)
        if not isbox(angles) and not foreign:
            return self._value(angles)
        self._check_shape(tuple(angles.shape))
        flat = angles.reshape(-1)
        return measured(self._measure, flat, flat[None], 1)[0]

    def _measure(self, settings: np.ndarray, gradient: bool) -> np.ndarray:
        each = settings.reshape(len(settings), -1, 2)
        rows = [np.append(*self.value_and_grad(a)) if gradient else [self._value(a)] for a in each]
        return np.array(rows)[:, None]

    def _value(self, angles: Any) -> float:
        scaled = self._scaled(angles)
        if self._executor.builtin and not self._shots:
            simulation = self._simulation
            return self._own(simulation.state(scaled).expectation(simulation.table))
        return self._own(self._circuits().values(self._executor, objectives.mean, [scaled])[0])

    def value_and_grad(self, angles: Any) -> tuple[float, np.ndarray]:
        """`energy` and its gradient: adjoint on the simulator, else one batch of shifts."""
        scaled = self._scaled(angles)
        if self._executor.builtin and not self._shots:
            value, gradient = self._simulation.function(objectives.mean)(scaled)
        else:
            circuits = self._circuits()
            value, gradient = circuits.value_and_grad(self._executor, objectives.mean, scaled)
        return self._own(value), gradient * self._encoded.scale * self._units

    def distribution(self, angles: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Every valid state's cost and exact probability, from the simulator.

        In the penalty form the probabilities add up to the valid share. `angles` default to
        `angles_`.
        """
        probabilities, problem = self._probabilities(angles), self.problem
        return cost_table(problem.encoding, problem.matrix, problem.offset), probabilities

    def _probabilities(self, angles: Any) -> np.ndarray:
        engine.require_memory(self._encoded.encoding.sizes)
        problem = self.problem
        probabilities = self._simulation.state(self._scaled(angles)).probabilities()
        if self._encoded is problem:
            return probabilities
        places = np.diag(2.0 ** np.arange(problem.n_qubits)[::-1])
        return probabilities[cost_table(problem.encoding, places, 0.0).astype(int)]

    def evaluate(self, angles: Any = None) -> Evaluation:
        """A diagnostic, which looks at every state's cost. `angles` default to `angles_`.

        It is exact on the simulator, and runs one circuit on any other device.
        """
        # A large offset would round distinct costs into ties.
        problem = Problem(self.problem.matrix, self.problem.encoding.groups)
        if self._executor.builtin:
            shares = self._probabilities(angles)
            costs = every_cost = cost_table(problem.encoding, problem.matrix, 0.0)
        else:
            # A table that is too large is refused before a circuit is sent.
            every_cost = cost_table(problem.encoding, problem.matrix, 0.0)
            outcomes = self._valid_outcomes(self._scaled(angles), self._shots)
            costs, shares = problem.bit_costs(outcomes.bits), outcomes.shares
        uniform = problem.n_states / self._encoded.n_states
        return compare(every_cost, costs, shares, uniform, self.problem.offset)

    def solve(
        self,
        angles: Any = None,
        *,
        objective: str = "auto",
        alpha: float = 0.1,
        eta: float = 4.0,
        restarts: int = 0,
        grow: bool = True,
        max_steps: int | None = None,
        tol: float = 1e-4,
        tune_on: str = "auto",
        gradient: str = "auto",
        callback: Callback | None = None,
        progress: bool = False,
        n_jobs: int | None = None,
    ) -> Result:
        """Tune the angles, sample the circuit once, and return the cheapest valid sample.

        Args:
            angles: A warm start, interpolated if its depth differs. By default, `ramp()`.
            objective: "mean", "gibbs" or "cvar". "auto" is "gibbs" on the simulator and "mean" on
                a device, where the low tail is too noisy.
            alpha: The share of cheapest shots that "cvar" averages.
            eta: The inverse temperature of "gibbs", in units of 1 / `problem.scale`.
            restarts: Further starts, scattered around the first. The least loss wins.
            grow: On the simulator and without `angles`, tune 2 layers first, then interpolate to
                about twice as many, and so on.
            max_steps: The most steps for each start and depth. 0 samples the start as it is.
            tol: L-BFGS stops when a step gains less than this share of the scaled loss.
            tune_on: "simulator" or "device". "auto" never spends a device's time on tuning: it
                uses the simulator, or, if the problem does not fit there, samples the start.
            gradient: "adjoint", on the simulator; "spsa" (the default there) or
                "parameter-shift", which tune on the device with one batch a step.
            callback: Called with a `qnn.Step` after each step. Return True to stop tuning.
            progress: Show a bar.
            n_jobs: Processes for restarts on the simulator. The result does not depend on it.
        """
        gradient = self._gradient_method(tune_on, gradient)
        on_device = gradient != "adjoint"
        if _checks.choice("objective", objective, ("auto", *objectives.NAMES)) == "auto":
            objective = "mean" if on_device else "gibbs"
        steps = DEFAULT_STEPS[gradient] if max_steps is None else max_steps
        tuner = Tuner(
            self._encoded,
            self._xy,
            objectives.named(objective, alpha, eta),
            gradient,
            _checks.integer("max_steps", steps, 0),
            _checks.number("tol", tol),
            self._executor if on_device else None,
            self._shots,
        )
        restarts = _checks.integer("restarts", restarts, 0)
        start = self._scaled(self.ramp() if angles is None else angles, any_depth=True)
        depth = self._depth or len(start)
        best = interpolate(start, depth)

        sizes, bytes_each = self._encoded.encoding.sizes, 72 if objective == "cvar" else 48
        if not on_device and steps and (self._executor.builtin or tune_on == "simulator"):
            engine.require_memory(sizes, bytes_each)
        # A device that is too small says so now, not after the tuning.
        require_room(self._executor, self.problem.n_qubits)
        if self._executor.max_wires is not None:
            self._executor.open(self.problem.n_qubits)
        tuned = bool(steps) and (on_device or engine.fits(sizes, bytes_each))
        history: list[float] = []
        self.angles_ = best / self._units
        if tuned:
            starts = [best, *scattered(best, restarts, self._executor.rng)]
            depths = growth(depth) if grow and angles is None and not on_device else [depth]
            with progress_bar(progress, "QAOA") as bar:
                report = self._reporter(depth, history, bar.update, callback)
                best = _padded(tuner.best(starts, depths, report, n_jobs), depth)
            self.angles_ = best / self._units
        place = "device" if on_device else "simulator"
        return self._sample(best, history, place if tuned else None)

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
        self, depth: int, history: list[float], tick: Callable[[], Any], callback: Callback | None
    ) -> Callable[[float, np.ndarray], bool]:
        def report(loss: float, scaled: np.ndarray) -> bool:
            self.angles_ = _padded(scaled, depth) / self._units
            history.append(self._own(loss))
            tick()
            step = Step(len(history), history[-1], self.angles_.copy(), self)
            return callback is not None and bool(callback(step))

        return report

    def _sample(self, scaled: np.ndarray, history: list[float], tuned_on: str | None) -> Result:
        shots = self._shots or shots_for(self._encoded.n_states)
        outcomes = self._valid_outcomes(scaled, shots)
        costs, counts = self.problem.bit_costs(outcomes.bits), outcomes.counts(shots)
        order = np.lexsort((costs, -counts))
        bits, costs, counts = outcomes.bits[order], costs[order], counts[order]
        strings = _bits.to_strings(bits)
        assignment = self.problem.assignment(bits[costs.argmin()])
        return Result(
            assignment=assignment,
            cost=self.problem.cost(assignment),
            most_frequent=self.problem.assignment(bits[0]),
            angles=scaled / self._units,
            counts=dict(zip(strings.tolist(), counts.tolist(), strict=True)),
            history=history,
            shots=shots,
            valid_share=int(counts.sum()) / shots,
            tuned_on=tuned_on,
        )

    def _valid_outcomes(self, scaled: np.ndarray, shots: int | None) -> Outcomes:
        if self._executor.builtin and shots:
            drawn = self._simulation.state(scaled).sample(shots, self._executor.rng)
            indices, counts = np.unique(drawn, return_counts=True)
            encoding = self._encoded.encoding
            outcomes = Outcomes(encoding.bits(encoding.unravel(indices)), counts / shots)
        else:
            circuits = Circuits(self._encoded, self._xy, shots)
            (outcomes,) = circuits.run(self._executor, [circuits.tape(scaled)])
        valid = self.problem.encoding.valid(outcomes.bits)
        outcomes = Outcomes(outcomes.bits[valid], outcomes.shares[valid])
        require_survivors([outcomes], shots)
        return outcomes

    @cached_property
    def _simulation(self) -> Simulation:
        return Simulation(self._encoded, self._xy)

    def _circuits(self) -> Circuits:
        return Circuits(self._encoded, self._xy, self._shots)

    @property
    def _shots(self) -> int | None:
        return self._executor.shots(self.shots)

    @cached_property
    def _units(self) -> np.ndarray:
        return np.array([self._encoded.scale, 1.0])

    def _own(self, scaled_cost: float) -> float:
        return self._encoded.moments[0] + self._encoded.scale * scaled_cost

    def _scaled(self, angles: Any, any_depth: bool = False) -> np.ndarray:
        if angles is None and self.angles_ is None:
            raise ValueError("There are no angles yet: pass some, or call solve() first.")
        angles = np.asarray(self.angles_ if angles is None else angles, dtype=float)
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


def _padded(angles: np.ndarray, depth: int) -> np.ndarray:
    """The same state from `depth` layers: a layer with zero angles does nothing."""
    return np.concatenate([angles, np.zeros((depth - len(angles), 2))])
