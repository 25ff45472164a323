import csv
import io
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import qnn

PETS = "classify pets.csv --target kind"


def test_iris(qnn_):
    found = qnn_.json("classify iris --plot p.png --save m.qnn")
    assert found["rows"] == found["train_rows"] + found["held_out_rows"] == 150
    assert found["test_accuracy"] >= 0.9
    assert found["losses"][-1] < found["losses"][0] / 3
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    iris = load_iris()
    assert qnn.load("m.qnn").score(iris.data, iris.target_names[iris.target]) > 0.93
    assert f"Held-out accuracy: {found['test_accuracy']:.1%}" in qnn_("classify iris")


def test_other_device_gives_the_same_losses_and_seeds_matter(qnn_):
    line = "classify iris --epochs 2 --hidden 2"
    losses = qnn_.json(line)["losses"]
    assert qnn_.json(f"{line} --device default.qubit")["losses"] == pytest.approx(losses, abs=1e-9)
    assert qnn_.json(f"{line} --seed 1")["losses"] != losses


@pytest.mark.parametrize("gate", ["or", "xor"])
def test_truth_tables_are_scored_on_every_input(qnn_, gate):
    found = qnn_.json(f"classify {gate}")
    assert (found["rows"], found["held_out_rows"], found["test_accuracy"]) == (4, 0, 1)


def test_training_accuracy_is_never_called_held_out(qnn_, pets):
    found = qnn_.json(f"{PETS} --test-size 0")
    assert (found["test_accuracy"], found["train_accuracy"]) == (None, 1)


def test_held_out_rows_reach_neither_preparation_nor_model(qnn_, pets):
    table = pd.read_csv("pets.csv")
    table.loc[::5, "mass"] = np.nan
    table.to_csv("pets.csv", index=False)
    first = qnn_.json(f"{PETS} --epochs 5 --output o.csv --save a.qnn")
    rows = pd.read_csv("o.csv")
    test = rows["split"] == "test"
    assert first["test_accuracy"] == (rows["prediction"] == rows["kind"])[test].mean()
    table.loc[test, "mass"] += 1e6
    table.loc[test, "colour"] = "green"
    table.to_csv("pets.csv", index=False)
    second = qnn_.json(f"{PETS} --epochs 5 --save b.qnn")
    assert "never saw" in str(second["notes"])
    assert Path("a.qnn").read_bytes() == Path("b.qnn").read_bytes()


def test_rows_stay_aligned_through_missing_cells(qnn_, pets):
    table = pd.read_csv("pets.csv")
    kinds = table["kind"].tolist()
    table.loc[[0, 7], "kind"] = table.loc[[2, 9], "mass"] = table.loc[4, "colour"] = None
    table.to_csv("pets.csv", index=False)
    printed = qnn_(f"{PETS} --output o.csv --save m.qnn")
    assert "3 missing cells" in printed and "2 rows with no target" in printed
    rows = pd.read_csv("o.csv")
    assert (rows["id"].tolist(), rows["prediction"].tolist()) == (list(range(1, 61)), kinds)
    table.iloc[::-1, ::-1].rename(columns=str.upper).to_csv("new.csv", sep="\t", index=False)
    again = pd.read_csv(io.StringIO(qnn_("predict m.qnn new.csv --plot p.png")), sep="\t")
    np.testing.assert_allclose(again["P(dog)"][::-1], rows["P(dog)"])
    np.testing.assert_allclose(qnn.load("m.qnn").predict_proba(table)[:, 1], rows["P(dog)"])
    table.drop(columns="mass").to_csv("new.csv", index=False)
    assert "No column is named 'mass'" in qnn_.error("predict m.qnn new.csv")


def test_labels_stay_text(qnn_):
    lines = [f"{i % 2 * 9 - 5.5},{'=1+1' if i % 2 else '$x^$'}" for i in range(20)]
    Path("t.csv").write_text("\n".join(["@$a_$,y", *lines]))
    qnn_("classify t.csv --target y --output o.csv --plot p.png")
    header, first, second, *_ = csv.reader(Path("o.csv").read_text().splitlines())
    assert (header[0], first[0], first[-1], second[-1]) == ("'@$a_$", "-5.5", "$x^$", "'=1+1")


def test_predict_takes_a_model_saved_in_python(qnn_):
    X, y = load_iris(return_X_y=True, as_frame=True)
    X.iloc[:, ::-1].to_csv("named.csv", index=False)
    X.to_csv("plain.csv", index=False, header=False)
    for data, path in ((X, "named.csv"), (X.to_numpy(), "plain.csv")):
        model = qnn.RUSClassifier(max_iter=9, random_state=0).fit(data, y)
        qnn.save(model, "m.qnn")
        assert qnn_.json(f"predict m.qnn {path}")["predictions"] == model.predict(data).tolist()


LONG = f"{PETS} --shots 64 --batch-size 16 --epochs 12"


def test_interrupted_run_resumes_to_the_same_model(qnn_, pets, monkeypatch):
    unbroken = qnn_.json(LONG)
    with monkeypatch.context() as patch:
        save = qnn.Checkpoint.__call__

        def interrupt(checkpoint, step):
            checkpoint.seconds = 0
            save(checkpoint, step)
            if step.index == 8:
                raise KeyboardInterrupt

        patch.setattr(qnn.Checkpoint, "__call__", interrupt)
        assert "Repeat the command" in qnn_.error(f"{LONG} --checkpoint c.qnn")
    assert "data or the options differ" in qnn_.error(f"{LONG} --checkpoint c.qnn --order 2")
    resumed = qnn_.json(f"{LONG} --checkpoint c.qnn")
    assert "after step 8" in resumed["notes"].pop()
    assert resumed == unbroken
    assert qnn_.json(f"{LONG} --checkpoint c.qnn")["losses"] == unbroken["losses"]


def test_killed_run_resumes_to_the_same_model(qnn_, pets):
    line = f"{PETS} --shots 64 --batch-size 4 --epochs 60"
    with subprocess.Popen(
        [sys.executable, "-m", "qnn", *line.split(), "--checkpoint=c.qnn"]
    ) as run:
        while run.poll() is None and not Path("c.qnn").exists():
            time.sleep(0.005)
        run.kill()
    unbroken = qnn_.json(line)
    assert len(qnn.load("c.qnn")[-1].loss_curve_) < len(unbroken["losses"])
    assert qnn_.json(f"{line} --checkpoint c.qnn")["losses"] == unbroken["losses"]


def test_scores_of_each_class_and_of_the_majority(qnn_):
    found = qnn_.json("classify cancer --epochs 1 --output o.csv --plot p.svg")
    rows = pd.read_csv("o.csv").query("split == 'test'")
    right = rows["diagnosis"] == rows["prediction"]
    assert found["precision"] == pytest.approx(right.groupby(rows["prediction"]).mean().to_dict())
    assert found["recall"] == pytest.approx(right.groupby(rows["diagnosis"]).mean().to_dict())
    assert found["majority_class"] == "benign"
    assert found["majority_accuracy"] == (rows["diagnosis"] == "benign").mean()
    assert "predicted class" in Path("p.svg").read_text()


def test_folds_test_each_row_on_a_model_that_never_saw_it(qnn_, monkeypatch):
    seen, fit = [], qnn.RUSClassifier.fit
    monkeypatch.setattr(
        qnn.RUSClassifier, "fit", lambda model, X, y: seen.append(list(y)) or fit(model, X, y)
    )
    found = qnn_.json("classify iris --folds 5")
    assert (found["train_rows"], found["test_accuracy"]) == (150, None)
    assert [(len(y), y.count("setosa")) for y in seen] == [(150, 50)] + [(120, 40)] * 5
    assert 0.9 < found["cv_accuracy"] == pytest.approx(np.mean(found["fold_accuracies"]))
