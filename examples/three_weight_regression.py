"""Recover w = (0.25, 0.75, 0.5) from noisy rows: as tutorials do it, then with qnn's defaults."""

import numpy as np

import qnn

rng = np.random.default_rng(0)
X = rng.uniform(size=(100, 3))
y = X @ [0.25, 0.75, 0.5] + 0.05 * rng.normal(size=100)
precision = [0.5, 0.25]

# Tutorials give each weight two bits, tune a shallow circuit on the mean cost, and report the
# most frequent sample. Many grid points fit nearly as well as the best, so it is often another.
binary = qnn.QAOARegressor("binary", fit_intercept=False, precision=precision, random_state=0)
problem = binary.grid_problem(X, y)
tutorial = {}
for depth in (1, 2):
    qaoa = qnn.QAOA(problem, depth, shots=1000, seed=0)
    tutorial[depth] = qaoa.solve(objective="mean").most_frequent.reshape(3, 2) @ precision
    chance = qaoa.evaluate().p_optimum
    print(f"Depth {depth}, most frequent sample: {tutorial[depth]}, P(optimum) = {chance:.2f}")

# One round on the same grid, with more layers, a low-tail objective and the best sample.
one_hot = qnn.QAOARegressor(fit_intercept=False, levels=[0, 0.25, 0.5, 0.75], random_state=0)
for model in (binary, one_hot):
    model.fit(X, y)
    print(f"One round, {model.encoding}, {model.n_qubits_} qubits: {model.coef_}")

# With no grid given, rounds go on until the weights are those of least squares.
refined = qnn.QAOARegressor(fit_intercept=False, random_state=0).fit(X, y)
least_squares = np.linalg.lstsq(X, y)[0]
print(f"Refined, {refined.n_iter_} rounds: {refined.coef_}")
print(f"Least squares: {least_squares}")
