"""`qnn regress`."""

import numpy as np

import qnn
from qnn.cli.job import Job, usage
from qnn.cli.pipeline import prepared
from qnn.cli.split import roles, split
from qnn.tables import columns
from qnn.tables.wording import count

_OPTIONS = ("encoding", "fit_intercept", "alpha", "max_iter", "max_qubits", "depth")


def run(job: Job) -> None:
    table = job.table()
    target = job.target(table)
    y = columns.read(table, target)
    if not isinstance(y, np.ndarray):
        raise ValueError(
            f"Column {target!r} holds text such as {y.dropna()[0]!r}; use qnn classify."
        )
    frame = columns.features(table, job["features"], job["exclude"], target)
    train, test = split(np.where(np.isnan(y), -1, 0), job["test_size"], job["seed"], job.notes)
    if job["test_size"] and len(test) < 2:
        raise ValueError(f"--test-size holds out {count(len(test), 'row')}, and R² needs 2.")
    model = qnn.QAOARegressor(**job.settings(*_OPTIONS))
    pipeline = prepared(model, frame.iloc[train], target, drop_first=job["fit_intercept"])
    X = pipeline[0].transform(frame)
    if job["dry_run"]:
        return job.plan(lambda: model.fit(X[train], y[train]), len(X))

    job.tell()
    model.fit(X[train], y[train])
    job.save(pipeline)
    predicted = model.predict(X)
    job.write(table, {"split": roles(len(X), train, test), "prediction": predicted})
    shown = test if len(test) else train
    job.draw(lambda ax: qnn.plot.regression_fit(y[shown], predicted[shown], name=target, ax=ax))
    coef = dict(zip(pipeline[0].get_feature_names_out(), model.coef_, strict=True))
    r2 = model.score(X[train], y[train])
    test_r2 = model.score(X[test], y[test]) if len(test) else None
    spent, spent_line = usage(model)
    facts = {
        "rows": len(X),
        "train_rows": len(train),
        "held_out_rows": len(test),
        "target": target,
        "coef": coef,
        "intercept": model.intercept_,
        "r2": r2,
        "test_r2": test_r2,
        "converged": model.converged_,
        **spent,
    }
    terms = [*coef.items(), ("(intercept)", model.intercept_)]
    width = max(len(name) for name, _ in terms)
    lines = [f"{name:{width}}  {value: .6g}" for name, value in terms]
    lines += [spent_line, f"R² on the {count(len(train), 'row')} fitted: {r2:.4f}"]
    if test_r2 is not None:
        lines.append(f"R² on {count(len(test), 'held-out row')}: {test_r2:.4f}")
    job.report(facts, lines)
