"""Give four workers one job each, as a QUBO with a one-hot group for each worker.

The XY mixer keeps "one job for each worker" true by itself. "One worker for each job" crosses the
groups, so it stays a penalty in the cost under either mixer.
"""

import numpy as np

import qnn

hours = np.array([[9, 2, 7, 8], [6, 4, 3, 7], [5, 8, 1, 8], [7, 6, 9, 4]])
n = len(hours)
# Bit n·worker + job says that the worker takes the job. A job that two share costs 10 more.
sharing = np.kron(np.triu(np.ones((n, n)), 1), np.eye(n))
Q = np.diag(hours.ravel()) + 10 * sharing
problem = qnn.Problem.from_qubo(Q, one_hot=np.arange(n * n).reshape(n, n))

quality = {}
print("mixer     valid  P(optimum)  uniform")
for mixer in ("complete", "ring", "x"):
    qaoa = qnn.QAOA(problem, depth=6, mixer=mixer, shots=1000, seed=0)
    found = quality[mixer] = qaoa.evaluate(qaoa.solve().angles)
    print(
        f"{mixer:8} {found.valid_share:6.1%} {found.p_optimum:11.2%} {found.uniform_p_optimum:8.3%}"
    )

result = qnn.QAOA(problem, seed=0).solve()
jobs = result.assignment.reshape(n, n).argmax(axis=1)
print(f"\nJobs by worker: {jobs.tolist()}, in {result.cost:g} hours")
