import numpy as np
import pytest
from engine import answers
from scipy.special import expit, logit
from scipy.stats import binom, norm
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool.errors import DataError, OptionError
from patchpool.stats.calibration import calibrate, log_softmax
from patchpool.stats.intervals import independent_scores
from patchpool.stats.thresholds import HeldOut, images_to_confirm
from patchpool.tasks import Classification


def threshold_for(positives, recall, units=None, negatives=()):
    """Choose on the probabilities of some positive images, and of any others."""
    chances = np.r_[positives, negatives].clip(1e-15, 1 - 1e-15)
    truth = 1 * (np.arange(len(chances)) < len(positives))
    task = Classification(np.arange(2), np.bincount(truth) + 1e-3)
    units = np.arange(len(chances)) if units is None else units
    held = HeldOut(np.c_[0 * chances, logit(chances)], truth, units)
    independent = independent_scores(chances[truth == 1], units[truth == 1])
    threshold = task.with_threshold(held, 1, recall, None).threshold
    return threshold, round(independent) >= images_to_confirm(1 - recall)


def test_the_temperature_undoes_overconfidence():
    rng = generator(0)
    logits = rng.normal(0, 2, (4000, 4))
    truth = rng.multinomial(1, np.exp(log_softmax(logits))).argmax(axis=1)
    fitted = calibrate(3 * logits, truth, np.ones(4000))
    assert fitted.temperature == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(("count", "recall"), [(29, 0.9), (100, 0.9), (299, 0.99), (1000, 0.99)])
def test_the_threshold_is_the_highest_that_shows_the_recall(count, recall):
    probabilities = 0.4 * 0.98 ** generator(0).permutation(count)
    threshold, shown = threshold_for(probabilities, recall)
    misses = np.count_nonzero(logit(probabilities) < logit(threshold.value) + 0.05)
    assert shown
    assert binom.cdf(misses, count, 1 - recall) <= 0.05 < binom.cdf(misses + 1, count, 1 - recall)


def test_the_promised_recall_fails_one_time_in_twenty_at_most():
    samples = generator(0).uniform(0, 0.5, (1000, 120))
    chosen = [threshold_for(each, 0.9)[0].value for each in samples]
    assert 0.005 < np.mean(1 - 2 * np.array(chosen) < 0.9) < 0.06


@pytest.mark.parametrize("units", [np.arange(298), np.arange(900) // 9], ids=["few", "grouped"])
def test_too_few_independent_images_show_nothing_and_miss_nothing(units):
    probabilities = np.linspace(0.1, 0.9, len(units))
    threshold, shown = threshold_for(probabilities, 0.99, units)
    assert images_to_confirm(0.01) == 299
    assert not shown
    assert threshold.value < 0.1


def test_a_trained_threshold_is_obeyed_and_reported():
    images, labels = stripes(200, 2, noise=330)
    trained = fit(images, labels, positive="class 1", recall=0.9, holdout=0.3, **SMALL)
    model, held_out = trained.model, trained.held_out.rows
    assert model.record.recall_shown
    caught, positive = (
        model.task.answer(trained.held_out.values)[1] == 1,
        labels[held_out] == "class 1",
    )
    expected = model.record.expected
    assert expected["misses"]["count"] == np.count_nonzero(positive & ~caught)
    alarms = np.count_nonzero(caught & ~positive)
    assert expected["false_alarms"]["count"] == pytest.approx(alarms, abs=1)

    new, names = stripes(300, 2, seed=1, noise=330)
    found = answers(model, new[names == "class 1"], min_confidence=0.99)
    assert (found.decisions == 1).mean() >= 0.9 > (found.probabilities[:, 1] > 0.5).mean()


def test_training_says_when_the_recall_cannot_be_shown():
    with pytest.warns(UserWarning, match="Too few images to confirm a recall of 0.99") as caught:
        model = fit(*stripes(20, 2), positive="class 0", recall=0.99, **SMALL).model
    assert model.record.recall_shown is False
    assert caught[0].filename.endswith("synthetic.py")


def test_an_unknown_or_single_positive_is_refused():
    with pytest.raises(OptionError, match="no class 'crack'"):
        fit(*stripes(5), positive="crack", recall=0.9)
    with pytest.raises(DataError, match="too few independent images"):
        fit(*stripes(1), positive="class 0", recall=0.9)


def test_a_dozen_positives_still_give_about_the_recall_asked_for():
    # With classes at ±1 and a spread of one, the log odds are twice the value, plus the prior's.
    rng, prior = generator(0), np.log(12 / 300)
    chosen = [
        threshold_for(
            expit(2 * rng.normal(1, 1, 12) + prior),
            0.95,
            negatives=expit(2 * rng.normal(-1, 1, 300) + prior),
        )[0].value
        for _ in range(100)
    ]
    recalls = norm.sf((logit(chosen) - prior) / 2, 1)
    assert recalls.min() > 0.95 and recalls.mean() < 0.995


@pytest.mark.parametrize("odd", [[], [3, 4, 5, 6]], ids=["clean", "with odd good parts"])
def test_a_few_positives_far_from_the_others_get_a_threshold_well_inside_the_gap(odd):
    others, positives = generator(0).normal(-10, 0.5, 200), np.linspace(4, 7, 8)
    threshold, _ = threshold_for(expit(positives), 0.95, negatives=expit(np.r_[others, odd]))
    assert others.max() < logit(threshold.value) < -5


def test_groups_count_by_how_alike_their_images_are():
    probabilities, units = np.linspace(0.01, 0.99, 600), np.arange(600) // 20
    assert not threshold_for(probabilities, 0.98, units)[1]
    assert threshold_for(generator(0).permutation(probabilities), 0.98, units)[1]


@pytest.mark.parametrize("probabilities", [[1.0, 1.0, 1.0], [1e-30, 1.0], [0.7]])
def test_extreme_positives_give_a_usable_threshold(probabilities):
    threshold, _ = threshold_for(probabilities, 0.99)
    assert 0 < threshold.value <= np.clip(min(probabilities), 1e-12, 0.5)


def test_a_few_images_do_not_justify_certainty():
    model = fit(*stripes(3), preset="fast").model
    confidence = answers(model, stripes(20, seed=1)[0]).probabilities.max(axis=1)
    assert 0.7 < confidence.mean() < 0.97
