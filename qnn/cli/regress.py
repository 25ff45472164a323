"""`qnn regress`."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

import qnn
from qnn.cli import training
from qnn.cli.invocation import Invocation, qaoa_usage
from qnn.tables import columns, features
from qnn.tables.numeric import is_number
from qnn.tables.table import Table
from qnn.tables.wording import count

_OPTIONS = (
    *("n_nonzero_coefs", "encoding", "fit_intercept", "alpha"),
    *("max_iter", "max_qubits", "depth"),
)


def regress(run: Invocation) -> None:
    table = run.table()
    target = run.target(table)
    y = _measurements(table, target)
    frame = features.choose(table, run["features"], run["exclude"], target, y)
    groups = np.where(np.isnan(y), -1, 0)
    train, test = training.split(groups, run["test_size"] or 0, run["seed"], run.notes)
    if run["test_size"] and len(test) < 2:
        raise ValueError(f"--test-size holds out {count(len(test), 'row')}, and R² needs 2.")
    parts = training.folds(groups[train], run["folds"], run["seed"])

    def build(rows: Any) -> Any:
        model = qnn.QAOARegressor(**run.settings(*_OPTIONS))
        return training.prepared(model, table, rows, target, drop_first=run["fit_intercept"])

    def cross_predict() -> np.ndarray:
        return training.cross_predict(build, frame.iloc[train], y[train], parts)

    pipeline = build(frame.iloc[train])
    model, X = pipeline[-1], pipeline[0].transform(frame)
    if run["dry_run"]:
        return run.plan(lambda: (model.fit(X[train], y[train]), cross_predict()), len(X))

    run.tell()
    model.fit(X[train], y[train])
    run.save(pipeline)
    predicted = model.predict(X)
    run.write(table, {"split": training.roles(len(X), train, test), "prediction": predicted})
    shown = test if len(test) else train
    run.draw(lambda ax: qnn.plot.regression_fit(y[shown], predicted[shown], name=target, ax=ax))
    coef = dict(zip(pipeline[0].get_feature_names_out(), model.coef_, strict=True))
    selected = [name for name, kept in zip(coef, model.support_, strict=True) if kept]
    r2 = model.score(X[train], y[train])
    test_r2 = model.score(X[test], y[test]) if len(test) else None
    cv_r2 = r2_score(y[train], cross_predict()) if parts else None
    spent, spent_line = qaoa_usage(model)
    device, ran = run.where_it_ran()
    facts = {
        "rows": len(X),
        "train_rows": len(train),
        "held_out_rows": len(test),
        "target": target,
        "features": list(frame),
        "coef": coef,
        "selected": selected,
        "intercept": model.intercept_,
        "r2": r2,
        "test_r2": test_r2,
        "cv_r2": cv_r2,
        "converged": model.converged_,
        **spent,
        **device,
    }
    terms = [*((name, coef[name]) for name in selected), ("(intercept)", model.intercept_)]
    width = max(len(name) for name, _ in terms)
    lines = [f"{name:{width}}  {value: .6g}" for name, value in terms]
    if run["n_nonzero_coefs"]:
        lines.insert(0, f"Selected {len(selected):,} of {count(len(coef), 'column')}:")
    lines += [ran, spent_line, f"R² on the {count(len(train), 'row')} fitted: {r2:.4f}"]
    if test_r2 is not None:
        lines.append(f"R² on {count(len(test), 'held-out row')}: {test_r2:.4f}")
    if cv_r2 is not None:
        lines.append(f"R² cross-validated in {len(parts)} folds: {cv_r2:.4f}")
    run.report(facts, lines)


def _measurements(table: Table, target: str) -> np.ndarray:
    values = columns.read(table, target)
    if not isinstance(values, np.ndarray):
        if words := [word for word in values.categories if not is_number(word)]:
            raise ValueError(
                f"Column {target!r} holds text such as {words[0]!r}; use qnn classify."
            )
        values = columns.numbers(table, target)
    if table.spellings[target].unit == "%":
        table.notes.append(f"The target {target!r} holds percentages; 100% is read as 1.")
    return values
