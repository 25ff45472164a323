"""`qnn cluster`."""

from typing import Any

import numpy as np

import qnn
from qnn.cli.job import Job, usage
from qnn.cli.pipeline import axis_names, prepared
from qnn.tables import columns, edges
from qnn.tables.wording import count

_OPTIONS = ("n_clusters", "edges", "objective", "metric", "n_jobs", "max_qubits", "depth")


def run(job: Job) -> None:
    if job["metric"] == "precomputed":
        raise ValueError("Give precomputed distances as an edge list, with --edges distance.")
    (_cluster_graph if job["edges"] else _cluster_rows)(job)


def _cluster_rows(job: Job) -> None:
    table = job.table(edges.plain_weights(job.text()))
    if not job["features"] and edges.looks_like_edges(table, job.source):
        raise ValueError(
            f"{job.source} looks like an edge list. Say what its edges mean with --edges distance "
            "or --edges similarity, or cluster its rows by naming --features."
        )
    target = job.target(table) if job["target"] or job.builtin else None
    truth = columns.labels(table, target).codes if target and job["target"] else None
    frame = columns.features(table, job["features"], job["exclude"], target)
    if job["standardize"]:
        job.notes.append(
            "Numeric columns were standardised to mean 0 and variance 1; --no-standardize keeps "
            "their units."
        )
    model = qnn.QAOAClustering(**job.settings(*_OPTIONS))
    pipeline = prepared(model, frame, None, standardize=job["standardize"])
    X = pipeline[0].transform(frame)
    if job["dry_run"]:
        return job.plan(lambda: model.fit(X), len(X))

    job.tell()
    labels = model.fit(X).labels_
    job.save(pipeline)
    job.write(table, {"cluster": labels})
    names = axis_names(pipeline)
    job.draw(lambda ax: qnn.plot.clusters(X, labels, model.cluster_centers_, names=names, ax=ax))
    facts = {"rows": len(X), "features": list(frame), "standardized": job["standardize"]}
    lines = []
    if truth is not None:
        from sklearn.metrics import adjusted_rand_score

        agreement = adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])
        facts["adjusted_rand_index"] = agreement
        lines.append(f"Adjusted Rand index against {target!r}: {agreement:.4f}")
    _report(job, model, "row", facts, lines)


def _cluster_graph(job: Job) -> None:
    for option in ("target", "metric"):
        if job[option]:
            raise ValueError(f"--{option} is for tables of points, and cannot go with --edges.")
    table = job.table(edges.plain_weights(job.text()))
    graph = edges.read_graph(table, table.find_all(job["features"]), table.find_all(job["exclude"]))
    model = qnn.QAOAClustering(**job.settings(*_OPTIONS))
    if job["dry_run"]:
        return job.plan(lambda: model.fit(graph), table.n_rows)

    job.tell()
    model.fit(graph).nodes_ = nodes = list(graph)
    job.save(model)
    job.write(None, {"node": nodes, "cluster": model.labels_})
    job.draw(lambda ax: qnn.plot.graph(graph, model.labels_, ax=ax))
    facts, lines = {"rows": table.n_rows, "nodes": nodes}, []
    if model.objective_ == "modularity":
        facts["modularity"] = -model.cost_
        lines.append(f"Modularity: {-model.cost_:z.4f}")
    _report(job, model, "node", facts, lines)


def _report(job: Job, model: Any, unit: str, facts: dict[str, Any], lines: list[str]) -> None:
    sizes = np.bincount(model.labels_)
    spent, spent_line = usage(model)
    found = {"labels": model.labels_, "cost": model.cost_, "objective": model.objective_}
    summary = [
        spent_line,
        f"{count(len(model.labels_), unit)} in {count(len(sizes), 'cluster')}, of sizes "
        + ", ".join(map(str, sizes)),
        f"Cost ({model.objective_}): {model.cost_:.6g}",
    ]
    job.report(facts | found | {"sizes": sizes} | spent, summary + lines)
