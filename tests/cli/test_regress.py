from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict

import qnn


def test_diabetes_matches_least_squares(qnn_):
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    exact = LinearRegression().fit(X, y)
    found = qnn_.json("regress diabetes")
    assert found["coef"] == pytest.approx(dict(zip(X, exact.coef_, strict=True)), rel=1e-4)
    assert found["intercept"] == pytest.approx(exact.intercept_)
    assert found["r2"] == pytest.approx(exact.score(X, y))
    assert (found["rows"], found["test_r2"]) == (442, None)


def test_coefficients_are_in_the_files_units(qnn_, pets):
    found = qnn_.json("regress pets.csv --target PRICE --exclude kind --save m.qnn --plot p.pdf")
    assert found["coef"] == pytest.approx({"length": 2, "mass": 0.01, "colour=red": 5}, rel=1e-5)
    assert found["intercept"] == pytest.approx(1, abs=1e-3)
    Path("new.csv").write_text("Colour;MASS;length\nred;1000;0,5\nblue;2000;1,5\n")
    assert qnn_.json("predict m.qnn new.csv")["predictions"] == pytest.approx([17, 24], abs=1e-3)
    row = pd.DataFrame({"length": [0.5], "mass": [1000], "colour": ["red"]})
    assert qnn.load("m.qnn").predict(row) == pytest.approx([17], abs=1e-3)
    assert "DATA lacks" in qnn_.error("predict m.qnn new.csv --plot p.png")
    assert "Wrote 60 predictions" in qnn_("predict m.qnn pets.csv --plot p.png --output o.csv")


def test_held_out_rows_do_not_reach_the_fit(qnn_):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=40), "y": rng.normal(size=40)})
    table.loc[::7, "x"] = table.loc[3, "y"] = np.nan
    table.to_csv("a.csv", index=False)
    line = "--target y --test-size 0.5 --output o.csv"
    first = qnn_.json(f"regress a.csv {line}")
    rows = pd.read_csv("o.csv")
    test = rows["split"] == "test"
    assert first["test_r2"] == pytest.approx(r2_score(rows["y"][test], rows["prediction"][test]))
    assert (first["train_rows"] + first["held_out_rows"], rows["prediction"].count()) == (39, 40)
    table[test] += 100
    table.to_csv("b.csv", index=False)
    assert qnn_.json(f"regress b.csv {line}")["coef"] == first["coef"]


def test_unfinished_fit_says_so(qnn_):
    found = qnn_.json("regress diabetes --rounds 2")
    assert not found["converged"]
    assert "converge" in found["notes"][-1] and "--rounds" in found["notes"][-1]


def test_text_target(qnn_, pets):
    assert "use qnn classify" in qnn_.error("regress pets.csv --target kind")


def test_folds_match_leave_one_out_least_squares(qnn_):
    table = pd.DataFrame(np.random.default_rng(2).normal(size=(9, 2)), columns=["x", "y"])
    table.to_csv("a.csv", index=False)
    predicted = cross_val_predict(LinearRegression(), table[["x"]], table["y"], cv=9)
    found = qnn_.json("regress a.csv --target y --folds 9")
    assert found["cv_r2"] == pytest.approx(r2_score(table["y"], predicted), abs=1e-5)


def test_selected_columns_are_reported_by_name(qnn_, pets):
    line = "regress pets.csv --target price --select"
    found = qnn_.json(f"{line} 3")
    assert found["selected"] == ["length", "mass", "colour=red"]
    assert found["coef"]["kind=dog"] == 0
    assert "kind=dog" not in qnn_(f"{line} 3")
    assert "--select must be at most" in qnn_.error(f"{line} 5")
