import pytest

import qnn


def test_an_error_inside_a_property_is_not_reported_as_a_missing_attribute():
    class Broken(qnn.Network):
        @property
        def width(self):
            return self.sizes.width

    with pytest.raises(AttributeError, match="'tuple' object has no attribute 'width'"):
        _ = Broken((2, 1)).width
    with pytest.raises(AttributeError, match="'Broken' object has no attribute 'height'"):
        _ = Broken((2, 1)).height
