"""The walk over penalties, on made-up curves of validation loss."""

from types import SimpleNamespace

import numpy as np
import pytest

from patchpool.training.head import penalty_search


@pytest.mark.parametrize(
    ("losses", "best"),
    [
        ([0.9, 0.7, 0.8, 0.9, 1.0, 1.1], -1),
        ([1.1, 1.0, 0.9, 0.8, 0.7, 0.8], 2),
        ([1.0, 0.9, 0.8, 0.9, 1.0, 1.1], 0),
        ([1.0, 0.649, 0.65, 0.62, 0.59, 0.61], 2),  # The slight gain below is from further steps.
    ],
)
def test_the_walk_ends_at_the_lowest_loss(losses, best):
    def scores(head):
        return np.full((4, 1), losses[2 + round(np.log(head.penalty) / np.log(3))])

    fitter = SimpleNamespace(
        fit=lambda problem, penalty, *_: SimpleNamespace(penalty=penalty),
        design=SimpleNamespace(scores=scores),
    )
    validated = SimpleNamespace(calibrate=lambda own: SimpleNamespace(loss=own.mean()))
    problem = SimpleNamespace(loss="softmax", within=lambda kept: None)
    targets, start = SimpleNamespace(take=lambda rows: validated), SimpleNamespace(penalty=1.0)
    folds = [np.arange(4) < 2]
    head = penalty_search.search_penalty(fitter, problem, targets, folds, start, (0.01, 100))
    assert head.penalty == pytest.approx(3.0**best)
