"""The argument checks that several models share."""

import numpy as np
import pytest

from qnn import _checks


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2j], "must be real"),
        ([1, 2, 3], r"shape \(2,\)"),
        ([1, np.nan], "NaN"),
        ([1, -2], "the least is -2"),
        ([0, 0], "above zero"),
    ],
)
def test_bad_sample_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        _checks.sample_weights(weights, 2)
