"""`qnn classify`."""

import hashlib
from typing import Any

import numpy as np

import qnn
from qnn.cli.job import Job
from qnn.cli.pipeline import class_columns, prepared
from qnn.cli.split import roles, split
from qnn.tables import columns
from qnn.tables.wording import count

_OPTIONS = (
    *("hidden", "order", "tries", "encoding", "diff_method"),
    *("max_iter", "learning_rate", "batch_size", "alpha", "early_stopping"),
)
_FEWEST_TO_SPLIT = 10


def run(job: Job) -> None:
    table = job.table()
    target = job.target(table)
    classes = columns.labels(table, target)
    if len(classes.categories) < 2:
        raise ValueError(
            f"Column {target!r} needs at least 2 classes; it has {len(classes.categories)}."
        )
    frame = columns.features(table, job["features"], job["exclude"], target)
    share = job["test_size"] if (classes.codes >= 0).sum() >= _FEWEST_TO_SPLIT else 0
    train, test = split(classes.codes, share, job["seed"], job.notes)
    y = np.array(classes.categories.tolist())[classes.codes]
    model = qnn.RUSClassifier(**job.settings(*_OPTIONS))
    pipeline = prepared(model, frame.iloc[train], target)
    X = pipeline[0].transform(frame)
    scored = test if len(test) else train
    # On hardware each predicted row costs time, so predict those that are wanted, once.
    wanted = np.arange(len(X)) if job["output"] else scored
    if job["dry_run"]:
        return job.plan(lambda: model.fit(X[train], y[train]).predict_proba(X[wanted]), len(X))

    if job["checkpoint"]:
        pipeline = _fit_with_checkpoints(job, pipeline, X[train], y[train])
        model = pipeline[-1]
    else:
        job.tell()
        model.fit(X[train], y[train])
    job.save(pipeline)
    results = class_columns(model, X[wanted])
    job.write(table, {"split": roles(len(X), train, test), **results})
    right = results["prediction"][np.searchsorted(wanted, scored)] == y[scored]
    known = np.union1d(train, test)
    job.draw(
        lambda ax: qnn.plot.loss(model, ax=ax),
        lambda ax: qnn.plot.decision_regions(pipeline, frame.iloc[known], y[known], ax=ax),
    )
    scores, line = _scores(right, held_out=len(test) > 0, complete=_is_truth_table(X[train]))
    facts = {
        "rows": len(X),
        "train_rows": len(train),
        "held_out_rows": len(test),
        **scores,
        "target": target,
        "classes": model.classes_,
        "features": list(frame),
        "layers": model.layers_,
        "epochs": model.n_iter_,
        "losses": model.loss_curve_,
    }
    trained = (
        f"Trained a {'-'.join(map(str, model.layers_))} network on {len(train):,} of "
        f"{count(len(X), 'row')}: loss {model.loss_curve_[-1]:.4f} after "
        f"{count(model.n_iter_, 'epoch')}"
    )
    job.report(facts, [trained, line])


def _scores(right: np.ndarray, held_out: bool, complete: bool) -> tuple[dict[str, Any], str]:
    accuracy = right.mean()
    score = f"{accuracy:.1%} ({right.sum():,} of {len(right):,})"
    if held_out:
        return {"test_accuracy": accuracy}, f"Held-out accuracy: {score}"
    if complete:
        line = f"Accuracy on every possible input, all used in training: {score}"
        return {"test_accuracy": accuracy, "train_accuracy": accuracy}, line
    line = f"Accuracy on the training rows, since none were held out: {score}"
    return {"test_accuracy": None, "train_accuracy": accuracy}, line


def _is_truth_table(X: np.ndarray) -> bool:
    """Whether the rows are all the inputs that there are, so that no other test exists."""
    return (
        len(X) == 2 ** X.shape[1] == len(np.unique(X, axis=0)) and np.isin(X, (0, 1)).all().item()
    )


def _fit_with_checkpoints(job: Job, pipeline: Any, X: np.ndarray, y: np.ndarray) -> Any:
    path, fresh = job["checkpoint"], pipeline[-1]
    settings = [job[name] for name in (*_OPTIONS, "seed", "shots")]
    names = pipeline[0].get_feature_names_out().tolist()
    digest = hashlib.sha256(repr((settings, names, y.tolist())).encode() + X.tobytes())
    pipeline.run_ = digest.hexdigest()
    resuming = path.exists()
    if resuming:
        saved = qnn.load(path, fresh.device)
        if getattr(saved, "run_", None) != pipeline.run_:
            raise ValueError(
                f"{path} is not a checkpoint of this run: the data or the options differ. Repeat "
                "the first command, or remove the file to start again."
            )
        pipeline = saved
        job.notes.append(f"Resuming from {path} after step {pipeline[-1].n_steps_:,}.")
    job.tell()
    model = pipeline[-1]
    model.set_params(callback=qnn.Checkpoint(path, pipeline=pipeline), progress=fresh.progress)
    try:
        (model.resume if resuming else model.fit)(X, y)
    except (KeyboardInterrupt, RuntimeError, qnn.TooLargeError) as error:
        if path.exists():
            error.add_note(f"Repeat the command to resume from {path}.")
        raise
    qnn.save(pipeline, path)
    return pipeline
