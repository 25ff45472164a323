"""Pick 5 of 16 assets for the best trade of return against risk, with the count kept by the mixer.

The XY mixer never leaves the 4,368 portfolios of five. The X mixer spreads over all 65,536 bit
strings, and a penalty has to hold it to the count.
"""

import numpy as np

import qnn

# A made-up market: each asset follows three common factors, and has noise of its own.
rng = np.random.default_rng(0)
exposures = rng.normal(0.08, 0.08, size=(16, 3))
covariance = exposures @ exposures.T + np.diag(rng.uniform(0.1, 0.3, 16) ** 2)
returns = rng.uniform(0.02, 0.15, 16)

# With a fifth of the money in each chosen asset, minimise aversion·variance − return.
aversion = 3.0
Q = aversion * covariance / 5**2 - np.diag(returns) / 5
problem = qnn.Problem.from_qubo(Q, choose=5)

results, quality = {}, {}
print("mixer      valid  P(optimum)   uniform")
for mixer in ("complete", "x"):
    qaoa = qnn.QAOA(problem, depth=6, mixer=mixer, shots=200, seed=0)
    results[mixer] = qaoa.solve()
    found = quality[mixer] = qaoa.evaluate()
    print(
        f"{mixer:9} {found.valid_share:6.1%} {found.p_optimum:11.3%} {found.uniform_p_optimum:9.3%}"
    )

chosen = np.flatnonzero(results["complete"].assignment)
risk = np.sqrt(covariance[np.ix_(chosen, chosen)].mean())
print(f"\nAssets {chosen.tolist()}: return {returns[chosen].mean():.1%}, volatility {risk:.1%}")
