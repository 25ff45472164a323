"""Split a 10-node graph in two, as tutorials do it and then with qnn's defaults.

Edges are distances, so the cost is the number of edges left inside a cluster.
"""

import networkx as nx

import qnn

graph = nx.gnm_random_graph(10, 30, seed=15)
problem = qnn.Problem.from_graph(graph, n_clusters=2)

# Tutorials tune the mean cost at depth 1 or 2, and read off the most frequent sample.
tutorial = {}
for depth in (1, 2):
    qaoa = qnn.QAOA(problem, depth=depth, shots=1000, seed=0)
    result = qaoa.solve(objective="mean")
    quality = qaoa.evaluate(result.angles)
    tutorial[depth] = problem.cost(result.most_frequent), quality.p_optimum
    print(
        f"depth {depth}: the most frequent sample costs {tutorial[depth][0]:g}; P(optimum) is "
        f"{quality.p_optimum:.3f}, and {quality.uniform_p_optimum:.3f} for uniform draws"
    )

# The defaults go deeper, tune for the low tail, and keep the cheapest sample.
model = qnn.QAOAClustering(n_clusters=2, random_state=0).fit(graph)
print(
    f"defaults: cost {model.cost_:g} (the optimum is {quality.optimum:g}) from "
    f"{model.n_shots_} shots on {model.n_qubits_} qubits at depth {model.depth_}"
)
for cluster in range(2):
    print(f"cluster {cluster}:", [node for node in graph if model.labels_[node] == cluster])
