"""`qnn predict`."""

from typing import Any

import click
import numpy as np
import pandas as pd

import qnn
from qnn.cli.job import Job
from qnn.cli.pipeline import axis_names, class_columns
from qnn.tables import columns
from qnn.tables.names import fold
from qnn.tables.output import csv_pieces
from qnn.tables.table import Table
from qnn.tables.wording import count


def run(job: Job) -> None:
    table = job.table()
    saved = qnn.load(job["model"], job.device())
    steps = [step for _, step in getattr(saved, "steps", [("model", saved)])]
    model = steps[-1]
    if not hasattr(saved, "predict") or not hasattr(steps[0], "n_features_in_"):
        raise ValueError(f"{job['model']} holds no model that was fitted to a table; use qnn.load.")
    if hasattr(model, "cluster_centers_") and model.cluster_centers_ is None:
        raise ValueError(f"{job['model']} clustered a graph or a matrix, so it cannot take rows.")
    X = _features(table, steps[0])
    for step in steps[:-1]:
        X = step.transform(X)
    is_classifier = hasattr(model, "classes_")
    if is_classifier:
        model.set_params(shots=job["shots"], random_state=job["seed"])
    elif job["device"] or job["shots"]:
        raise ValueError("This model predicts without circuits, so drop --device and --shots.")
    if job["dry_run"]:
        return job.plan(lambda: model.predict_proba(X), table.n_rows)

    results = class_columns(model, X) if is_classifier else {"prediction": model.predict(X)}
    predicted = results["prediction"]
    target = getattr(saved, "target_", None)
    if job["plot"]:
        names = axis_names(saved) if len(steps) > 1 else None
        job.draw(_picture(table, model, pd.DataFrame(X, columns=names), predicted, target))
    job.write(table, results)
    if job["json"] or job["output"]:
        line = f"Wrote {count(table.n_rows, 'prediction')} to {job['output']}"
        return job.report({"rows": table.n_rows, "predictions": predicted}, [line])
    job.tell(err=True)
    for piece in csv_pieces(table, results):
        click.echo(piece, nl=False)


def _features(table: Table, first_step: Any) -> Any:
    """The columns that the model was trained on, each read as it was then."""
    if not hasattr(first_step, "feature_names_in_"):
        if len(table.names) != first_step.n_features_in_:
            raise ValueError(
                "The model was fitted to unnamed columns, so the table must have exactly its "
                f"{first_step.n_features_in_}, in order; got {len(table.names)}."
            )
        table.notes.append("The model has no column names, so columns were taken in order.")
    names = getattr(first_step, "feature_names_in_", table.names)
    rules = getattr(first_step, "columns_", None)
    found = {}
    for name, rule in zip(names, rules or [{}] * len(names), strict=True):
        column = table.find(name)
        if "levels" in rule:
            # A word such as NA is a value wherever training took it for one.
            missing = columns.MISSING_TEXT - {fold(level) for level in rule["levels"] if level}
            found[name] = columns.text(table, column, missing)
        else:
            found[name] = columns.numbers(table, column)
            if not rules and np.isnan(found[name]).any():
                raise ValueError(
                    f"Column {column!r} has missing cells, which this model cannot fill."
                )
    frame = columns.frame(table, found)
    return frame if hasattr(first_step, "feature_names_in_") else frame.to_numpy()


def _picture(table: Table, model: Any, X: Any, predicted: np.ndarray, target: str | None) -> Any:
    if hasattr(model, "classes_"):
        return lambda ax: qnn.plot.decision_regions(model, X, predicted, ax=ax)
    if hasattr(model, "labels_"):
        return lambda ax: qnn.plot.clusters(X, predicted, ax=ax)
    if target is None or fold(target) not in map(fold, table.names):
        raise ValueError("--plot sets predictions against the target's column, which DATA lacks.")
    actual = columns.numbers(table, table.find(target))
    return lambda ax: qnn.plot.regression_fit(actual, predicted, name=target, ax=ax)
