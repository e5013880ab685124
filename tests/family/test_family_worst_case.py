"""The family's bounds hold on the worst inputs that a search can find."""

import pytest
from family import searches

import idealmax


def call(name, *arrays, **settings):
    return getattr(idealmax, name)(*arrays, **settings)


@pytest.mark.parametrize("name", searches.ERRORS)
def test_a_search_stays_within_the_bound(name):
    found = searches.worst(name, call, "float32")
    assert found.error <= 1, found
