"""Colour a wheel graph with three colours, under the XY mixer and under the X mixer with a penalty.

Both circuits take 15 qubits. The XY mixer never leaves the 243 colourings; the X mixer spreads
over all 32,768 bit strings, and spends its layers on finding valid ones.
"""

import networkx as nx

import qnn

graph = nx.wheel_graph(5)
# The cost is the number of edges whose ends share a colour.
problem = qnn.Problem.from_graph(graph, n_clusters=3)

quality = {}
print("mixer     depth  valid  P(optimum)  uniform")
for mixer in ("complete", "x"):
    for depth in (1, 3, 6):
        qaoa = qnn.QAOA(problem, depth, mixer, shots=1000, seed=0)
        found = quality[mixer, depth] = qaoa.evaluate(qaoa.solve().angles)
        print(
            f"{mixer:9} {depth:5} {found.valid_share:6.1%} {found.p_optimum:11.2%} "
            f"{found.uniform_p_optimum:8.2%}"
        )

result = qnn.QAOA(problem, seed=0).solve()
print(f"\nColours: {result.assignment}, with {result.cost:g} clashes")
