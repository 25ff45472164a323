import numpy as np
import pandas as pd
import pytest

from qnn.tables.preparation import Preparation

TRAIN = pd.DataFrame({"mass": [1.0, None, 3.0, 11.0], "sex": ["m", "f", None, "f"]})


def test_missing_cells_and_categories():
    preparation = Preparation().fit(TRAIN)
    assert list(preparation.get_feature_names_out()) == ["mass", "sex=f", "sex=m", "sex=(missing)"]
    expected = [[1, 0, 1, 0], [3, 1, 0, 0], [3, 0, 0, 1], [11, 1, 0, 0]]
    np.testing.assert_array_equal(preparation.transform(TRAIN), expected)


def test_new_rows_take_the_training_statistics():
    preparation = Preparation(standardize=True, drop_first=True).fit(TRAIN)
    new = pd.DataFrame({" SEX": ["M", "x"], "other": ["a", "b"], "Mass": [None, 100]})
    with pytest.warns(UserWarning, match=r"'sex'.*never saw.*'x'"):
        X = preparation.transform(new)
    filled = np.array([1, 3, 3, 11])
    np.testing.assert_allclose(X[:, 0], (np.array([3, 100]) - filled.mean()) / filled.std())
    np.testing.assert_array_equal(X[:, 1:], [[1, 0], [0.25, 0.25]])
    assert list(preparation.get_feature_names_out()) == ["mass", "sex=m", "sex=(missing)"]


def test_values_that_pandas_parsed_match_the_text_of_a_file():
    text = pd.DataFrame({"year": ["2007", "2008"], "ok": ["TRUE", "false"]})
    parsed = pd.DataFrame({"year": [2007.0, 2008.0], "ok": [True, False]})
    preparation = Preparation().fit(text)
    np.testing.assert_array_equal(preparation.transform(parsed), preparation.transform(text))


def test_ones_and_zeros_match_true_and_false():
    preparation = Preparation().fit(pd.DataFrame({"ok": ["FALSE", "TRUE"]}))
    np.testing.assert_array_equal(preparation.transform([["1"], [0]]), [[0, 1], [1, 0]])


def test_rows_without_names_are_taken_in_order():
    np.testing.assert_array_equal(Preparation().fit(TRAIN).transform([[2, "m"]]), [[2, 0, 1, 0]])


def test_constant_column_is_not_blown_up():
    X = Preparation(standardize=True).fit_transform(pd.DataFrame({"c": [0.1] * 7}))
    np.testing.assert_allclose(X, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (TRAIN[["mass"]], "one column named 'sex'"),
        (TRAIN.assign(mass=["1", "2", "heavy", "3"]), "'mass' must hold numbers.*heavy"),
        (np.ones((2, 3)), r"shape \(rows, 2\)"),
    ],
)
def test_wrong_columns_are_named(X, message):
    with pytest.raises(ValueError, match=message):
        Preparation().fit(TRAIN).transform(X)
