"""Satisfy a random 3-SAT formula, whose cost has terms of degree 3 and needs no extra qubits."""

from collections import Counter
from itertools import product

import numpy as np

import qnn

# A clause holds three literals. (i, True) is variable i, and (i, False) its negation.
n_variables, n_clauses = 14, 58
rng = np.random.default_rng(1)
clauses = [
    [(int(i), bool(rng.integers(2))) for i in rng.choice(n_variables, 3, replace=False)]
    for _ in range(n_clauses)
]

# A literal is false by (1 ± Z)/2, and a clause by the product of its three. Multiply those out.
terms = Counter()
for clause in clauses:
    for taken in product((False, True), repeat=3):
        literals = [literal for literal, take in zip(clause, taken, strict=True) if take]
        sign = (-1) ** sum(not positive for _, positive in literals)
        terms[tuple(i for i, _ in literals)] += sign / 8
problem = qnn.Problem.from_terms(terms, spin=True)

qaoa = qnn.QAOA(problem, shots=100, seed=0)
result, quality = qaoa.solve(), qaoa.evaluate()
print(f"{result.assignment} leaves {result.cost:g} of {n_clauses} clauses false.")
print(f"One shot satisfies all with probability {quality.p_optimum:.1%}.")
print(f"A uniform guess does with probability {quality.uniform_p_optimum:.3%}.")
