"""`qnn cluster`."""

from typing import Any

import numpy as np

import qnn
from qnn.cli.invocation import Facts, Invocation, qaoa_usage
from qnn.cli.training import axis_names, prepared
from qnn.tables import adjacency, columns, features, graph_files, graphs
from qnn.tables.wording import count

_OPTIONS = (
    *("n_clusters", "size_min", "size_max", "edges", "objective", "metric"),
    *("n_jobs", "max_qubits", "depth"),
)


def cluster(run: Invocation) -> None:
    if run["metric"] == "precomputed":
        raise ValueError(
            "For a matrix or a list of distances, pass --edges distance, not --metric."
        )
    (_cluster_graph if run["edges"] else _cluster_rows)(run)


def _cluster_rows(run: Invocation) -> None:
    question = (
        f"{run.source.name} looks like an edge list or a graph's matrix. Say what its edges mean "
        "with --edges distance or --edges similarity, or cluster its rows by naming --features."
    )
    if not run["features"] and graph_files.declares_graph(run.source, run.dialect):
        raise ValueError(question)
    table = run.table()
    if not run["features"] and (
        graphs.looks_like_edges(table)
        or (not run["target"] and adjacency.looks_like_matrix(table, run["exclude"]))
    ):
        raise ValueError(question)
    target = run.target(table) if run["target"] or run.built_in_table else None
    truth = columns.labels(table, target).codes if target and run["target"] else None
    frame = features.choose(table, run["features"], run["exclude"], target)
    if run["standardize"]:
        run.notes.append(
            "Numeric columns were standardised to mean 0 and variance 1; --no-standardize keeps "
            "their units."
        )
    model = qnn.QAOAClustering(**run.settings(*_OPTIONS))
    pipeline = prepared(model, table, frame, None, standardize=run["standardize"])
    X = pipeline[0].transform(frame)
    if run["dry_run"]:
        return run.plan(lambda: model.fit(X), len(X))

    run.tell()
    labels = model.fit(X).labels_
    run.save(pipeline)
    run.write(table, {"cluster": labels})
    names = axis_names(pipeline)
    run.draw(lambda ax: qnn.plot.clusters(X, labels, model.cluster_centers_, names=names, ax=ax))
    facts = {"rows": len(X), "features": list(frame), "standardized": run["standardize"]}
    lines = []
    if truth is not None:
        from sklearn.metrics import adjusted_rand_score

        agreement = adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])
        facts["adjusted_rand_index"] = agreement
        lines.append(f"Adjusted Rand index against {target!r}: {agreement:.4f}")
    _report(run, model, "row", facts, lines)


def _cluster_graph(run: Invocation) -> None:
    for option in ("target", "metric"):
        if run[option]:
            raise ValueError(f"--{option} is for tables of points, and cannot go with --edges.")
    table, declared = graph_files.read_edges(run.source, run.dialect, run.notes)
    graph = graphs.read_graph(table, run["features"], run["exclude"], declared)
    model = qnn.QAOAClustering(**run.settings(*_OPTIONS))
    if run["dry_run"]:
        return run.plan(lambda: model.fit(graph), table.n_rows)

    run.tell()
    model.fit(graph).nodes_ = nodes = list(graph)
    run.save(model)
    run.write(table, {"node": nodes, "cluster": model.labels_}, with_input=False)
    run.draw(lambda ax: qnn.plot.graph(graph, model.labels_, ax=ax))
    facts, lines = {"rows": table.n_rows, "nodes": nodes}, []
    if model.objective_ == "modularity":
        facts["modularity"] = -model.cost_
        lines.append(f"Modularity: {-model.cost_:z.4f}")
    _report(run, model, "node", facts, lines)


def _report(run: Invocation, model: Any, unit: str, facts: Facts, lines: list[str]) -> None:
    sizes = np.bincount(model.labels_)
    spent, spent_line = qaoa_usage(model)
    found = {"labels": model.labels_, "cost": model.cost_, "objective": model.objective_}
    device, ran = run.where_it_ran()
    summary = [
        ran,
        spent_line,
        f"{count(len(model.labels_), unit)} in {count(len(sizes), 'cluster')}, of sizes "
        + ", ".join(map(str, sizes)),
        f"Cost ({model.objective_}): {model.cost_:.6g}",
    ]
    run.report(facts | found | {"sizes": sizes} | spent | device, summary + lines)
