"""`qnn predict`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import qnn
from qnn.cli.invocation import Invocation
from qnn.cli.training import axis_names, class_columns
from qnn.tables import columns, features, output
from qnn.tables.numeric import Spelling
from qnn.tables.table import MISSING_TEXT, Table
from qnn.tables.wording import count, fold


def predict(run: Invocation) -> None:
    saved = qnn.load(run["model"], run.device)
    steps = [step for _, step in getattr(saved, "steps", [("model", saved)])]
    model = steps[-1]
    if not hasattr(saved, "predict") or not hasattr(steps[0], "n_features_in_"):
        raise ValueError(f"{run['model']} holds no model that was fitted to a table; use qnn.load.")
    if hasattr(model, "cluster_centers_") and model.cluster_centers_ is None:
        raise ValueError(f"{run['model']} clustered a graph or a matrix, so it cannot take rows.")
    table = run.table(expected=list(getattr(steps[0], "feature_names_in_", ())))
    frame = _features(table, steps[0], _unselected(steps))
    names = getattr(steps[0], "feature_names_in_", None)
    X = frame.to_numpy() if names is None else frame.reindex(columns=names)
    for step in steps[:-1]:
        X = step.transform(X)
    is_classifier = hasattr(model, "classes_")
    if is_classifier:
        model.set_params(shots=run["shots"], random_state=run["seed"])
    elif run["device"] or run["shots"]:
        raise ValueError("This model predicts without circuits, so drop --device and --shots.")
    if run["dry_run"]:
        return run.plan(lambda: model.predict_proba(X), table.n_rows)

    results = class_columns(model, X) if is_classifier else {"prediction": model.predict(X)}
    predicted = results["prediction"]
    if run["plot"]:
        names = axis_names(saved) if len(steps) > 1 else None
        run.draw(_picture(table, model, pd.DataFrame(X, columns=names), predicted, saved))
    run.write(table, results)
    device, ran = {"device": None}, "Ran no circuits: the fitted model is plain numbers."
    if is_classifier:
        device, ran = run.where_it_ran()
    if run["json"] or run["output"]:
        facts = {"rows": table.n_rows, "features": list(frame), "predictions": predicted}
        line = f"Wrote {count(table.n_rows, 'prediction')} to {run['output']}"
        return run.report(facts | device, [ran, line])
    run.tell(ran, err=True)
    # As UTF-8 whatever the console's character set, so that no cell is changed.
    output.write(sys.stdout.buffer, Path("predictions.csv"), table, results)
    sys.stdout.buffer.flush()


def _unselected(steps: list[Any]) -> set[str]:
    """The columns that `regress --select` gave no weight, which new rows need not have."""
    if len(steps) != 2 or not hasattr(steps[0], "columns_") or not hasattr(steps[1], "support_"):
        return set()
    sources = steps[0].source_columns()
    return set(sources) - set(sources[steps[1].support_])


def _features(table: Table, first_step: Any, unselected: set[str]) -> pd.DataFrame:
    """The columns that the model needs, each read as it was then."""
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
        if name in unselected:
            continue
        try:
            column = table.find(name)
        except ValueError as error:
            error.add_note("The model was trained on that column, and needs it.")
            raise
        trained = Spelling(**rule.get("spelling", {}))
        if "levels" in rule:
            # A word such as NA is a value wherever training took it for one.
            usual = MISSING_TEXT - {fold(level) for level in rule["levels"] if level}
            found[name] = columns.text(table, column, trained.missing or usual)
        else:
            found[name] = columns.numbers(table, column, trained)
            if not rules and np.isnan(found[name]).any():
                raise ValueError(
                    f"Column {column!r} has missing cells, which this model cannot fill."
                )
        table.spellings[name] = table.spellings[column]
    if rules and "spelling" not in rules[0]:
        table.notes.append(
            "The model does not say how its training file was written, so repeat any --decimal "
            "and --missing, and write percentages as fractions if that file had % signs."
        )
    return features.frame(table, found)


def _picture(table: Table, model: Any, X: Any, predicted: np.ndarray, saved: Any) -> Any:
    if hasattr(model, "classes_"):
        return lambda ax: qnn.plot.decision_regions(model, X, predicted, ax=ax)
    if hasattr(model, "labels_"):
        return lambda ax: qnn.plot.clusters(X, predicted, ax=ax)
    target = getattr(saved, "target_", None)
    if target is None or fold(target) not in map(fold, table.names):
        raise ValueError("--plot sets predictions against the target's column, which DATA lacks.")
    trained = Spelling(**getattr(saved, "target_spelling_", {}))
    actual = columns.numbers(table, table.find(target), trained)
    return lambda ax: qnn.plot.regression_fit(actual, predicted, name=target, ax=ax)
