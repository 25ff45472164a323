"""`qnn classify`."""

import hashlib
from typing import Any

import numpy as np

import qnn
from qnn.cli import training
from qnn.cli.invocation import Facts, Invocation
from qnn.tables import columns, features
from qnn.tables.wording import count

_OPTIONS = (
    *("hidden", "order", "tries", "encoding", "diff_method"),
    *("max_iter", "learning_rate", "batch_size", "alpha", "early_stopping"),
)
# These count in a checkpoint's digest only when given, so that earlier checkpoints still match.
_LATER_OPTIONS = ("passing", "class_weight")
_TEST_SIZE, _FEWEST_TO_SPLIT = 0.25, 10


def classify(run: Invocation) -> None:
    table = run.table()
    target = run.target(table)
    classes = columns.labels(table, target)
    if len(classes.categories) < 2:
        raise ValueError(
            f"Column {target!r} needs at least 2 classes; it has {len(classes.categories)}."
        )
    frame = features.choose(table, run["features"], run["exclude"], target, classes)
    y = np.array(classes.categories.tolist())[classes.codes]
    train, test, parts = _split(run, classes.codes)

    def build(rows: Any) -> Any:
        model = qnn.RUSClassifier(**run.settings(*_OPTIONS, *_LATER_OPTIONS))
        return training.prepared(model, table, rows, target)

    def cross_predict() -> np.ndarray:
        return training.cross_predict(build, frame.iloc[train], y[train], parts)

    pipeline = build(frame.iloc[train])
    X = pipeline[0].transform(frame)
    scored = test if len(test) else train
    # On hardware each predicted row costs time, so predict those that are wanted, once.
    wanted = np.arange(len(X)) if run["output"] else scored
    if run["dry_run"]:
        model = pipeline[-1]
        return run.plan(
            lambda: (model.fit(X[train], y[train]).predict_proba(X[wanted]), cross_predict()),
            len(X),
        )

    if run["checkpoint"]:
        pipeline = _fit_with_checkpoints(run, pipeline, X[train], y[train])
    else:
        run.tell()
        pipeline[-1].fit(X[train], y[train])
    model = pipeline[-1]
    run.save(pipeline)
    results = training.class_columns(model, X[wanted])
    run.write(table, {"split": training.roles(len(X), train, test), **results})
    actual, predicted = y[scored], results["prediction"][np.searchsorted(wanted, scored)]
    scores, lines = _accuracy(actual == predicted, len(test) > 0, _is_truth_table(X[train]))
    rows = "held-out rows" if len(test) else "training rows"
    if parts:
        actual, predicted, rows = y[train], cross_predict(), "cross-validated rows"
        right = actual == predicted
        each = [right[part].mean() for part in parts]
        scores |= {"cv_accuracy": right.mean(), "fold_accuracies": each}
        lines.append(
            f"Cross-validated accuracy: {_share(right)}, from {min(each):.1%} to {max(each):.1%} "
            f"over {len(parts)} folds"
        )
    by_class, class_lines = _by_class(actual, predicted, y[train], rows)
    known = np.union1d(train, test)
    run.draw(
        lambda ax: qnn.plot.loss(model, ax=ax),
        lambda ax: qnn.plot.decision_regions(pipeline, frame.iloc[known], y[known], ax=ax),
        lambda ax: qnn.plot.confusion_matrix(actual, predicted, ax=ax).set_title(rows),
    )
    device, ran = run.where_it_ran()
    facts = {
        "rows": len(X),
        "train_rows": len(train),
        "held_out_rows": len(test),
        **scores,
        **by_class,
        "target": target,
        "classes": model.classes_,
        "features": list(frame),
        "layers": model.layers_,
        "passing": model.passing_,
        "epochs": model.n_iter_,
        "losses": model.loss_curve_,
        **device,
    }
    passing = f" that passes on {model.passing_}," if len(model.layers_) > 2 else ""
    trained = (
        f"Trained a {'-'.join(map(str, model.layers_))} network{passing} on {len(train):,} of "
        f"{count(len(X), 'row')}: loss {model.loss_curve_[-1]:.4f} after "
        f"{count(model.n_iter_, 'epoch')}"
    )
    run.report(facts, [ran, trained, *class_lines, *lines])


def _split(run: Invocation, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The training rows, the test rows, and masks of the training rows for cross-validation."""
    share = run["test_size"]
    if share is None:
        share = 0 if run["folds"] else _TEST_SIZE
    if (codes >= 0).sum() < _FEWEST_TO_SPLIT:
        share = 0
    train, test = training.split(codes, share, run["seed"], run.notes)
    parts = training.folds(codes[train], run["folds"], run["seed"])
    if any(len(np.unique(codes[train][~part])) < 2 for part in parts):
        raise ValueError("--folds needs 2 classes that each have at least 2 training rows.")
    return train, test, parts


def _share(right: np.ndarray) -> str:
    return f"{right.mean():.1%} ({right.sum():,} of {len(right):,})"


def _accuracy(right: np.ndarray, held_out: bool, complete: bool) -> tuple[Facts, list[str]]:
    accuracy = right.mean()
    if held_out:
        return {"test_accuracy": accuracy}, [f"Held-out accuracy: {_share(right)}"]
    if complete:
        line = f"Accuracy on every possible input, all used in training: {_share(right)}"
        return {"test_accuracy": accuracy, "train_accuracy": accuracy}, [line]
    line = f"Accuracy on the training rows, since none were held out: {_share(right)}"
    return {"test_accuracy": None, "train_accuracy": accuracy}, [line]


def _by_class(
    actual: np.ndarray, predicted: np.ndarray, trained_on: np.ndarray, rows: str
) -> tuple[Facts, list[str]]:
    """Each class's precision and recall, and the score of always naming the commonest class."""
    from sklearn.metrics import precision_recall_fscore_support

    labels, sizes = np.unique(trained_on, return_counts=True)
    # As numbers, since scikit-learn takes classes such as 0.5 for measurements.
    codes = np.searchsorted(labels, [actual, predicted])
    precision, recall, _, support = precision_recall_fscore_support(
        *codes, labels=range(len(labels)), zero_division=np.nan
    )
    majority = labels.tolist()[sizes.argmax()]
    names = [str(label) for label in labels]
    width = max(map(len, [*names, "class"]))
    lines = [f"{'class':{width}}  precision  recall  {rows}"]
    for name, *shares, size in zip(names, precision, recall, support, strict=True):
        p, r = ("-" if np.isnan(share) else f"{share:.1%}" for share in shares)
        lines.append(f"{name:{width}}  {p:>9}  {r:>6}  {int(size):{len(rows)},}")
    lines.append(f"Always naming the majority class, {majority!r}: {_share(actual == majority)}")
    facts = {
        "precision": dict(zip(names, precision, strict=True)),
        "recall": dict(zip(names, recall, strict=True)),
        "majority_class": majority,
        "majority_accuracy": np.mean(actual == majority),
    }
    return facts, lines


def _is_truth_table(X: np.ndarray) -> bool:
    """Whether the rows are all the inputs that there are, so that no other test exists."""
    return (
        len(X) == 2 ** X.shape[1] == len(np.unique(X, axis=0)) and np.isin(X, (0, 1)).all().item()
    )


def _fit_with_checkpoints(run: Invocation, pipeline: Any, X: np.ndarray, y: np.ndarray) -> Any:
    path, fresh = run["checkpoint"], pipeline[-1]
    settings = [run[name] for name in (*_OPTIONS, "seed", "shots")]
    settings += [run[name] for name in _LATER_OPTIONS if run[name]]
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
        run.notes.append(f"Resuming from {path} after step {pipeline[-1].n_steps_:,}.")
    run.tell()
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
