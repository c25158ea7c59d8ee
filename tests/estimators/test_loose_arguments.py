"""`evaluate`, `compare` and `embed` take their arguments in the forms that `fit` does."""

from pathlib import Path

import numpy as np
import pytest
from synthetic import stripes

from patchpool import compare, embed, evaluate, load
from patchpool.errors import DataError, OptionError
from patchpool.images import as_images

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PATH = Path(__file__).parents[1] / "stored/version-4/threshold.safetensors"
X, Y = stripes(4, seed=5)


@pytest.fixture(params=["evaluate", "compare"])
def score(request):
    return evaluate if request.param == "evaluate" else lambda m, *data: compare(m, m, *data)


def test_a_column_of_labels_and_groups_with_gaps(score):
    loose = score(load(PATH), X, Y[:, None], [None, "a", "b"] * 4)
    assert loose.metrics == score(load(PATH), X, Y, ["None", "a", "b"] * 4).metrics


def test_what_cannot_be_scored_is_named(score):
    with pytest.raises(OptionError, match=r"patchpool\.load"):
        score(PATH, X, Y)
    with pytest.raises(DataError, match="no images"):
        score(load(PATH), as_images(X)[:0], Y[:0])


def test_an_empty_selection_is_refused():
    with pytest.raises(DataError, match="no images"):
        load(PATH).transform(as_images(X)[:0])


def test_embed_takes_any_random_state():
    first, second = (embed(X, preset="fast", random_state=np.random.RandomState(1)) for _ in "ab")
    assert np.array_equal(first, second)
