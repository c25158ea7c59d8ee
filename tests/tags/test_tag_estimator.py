"""`PatchPoolClassifier` on an indicator matrix."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from scipy.special import expit, logit
from seeds import generator, shifted
from sklearn import metrics
from sklearn.model_selection import cross_val_score
from sklearn.utils import get_tags
from synthetic import TAGS, tagged

from patchpool import PatchPoolClassifier, evaluate, load, review
from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError, OptionError
from patchpool.stats.calibration import calibrate_each
from patchpool.tasks import Tagging
from patchpool.tasks.tags.targets import TagTargets
from patchpool.training.head.losses import logistic
from patchpool.training.options import Options

IMAGES, Y = tagged(150)
NEW, NEW_Y = tagged(120, seed=1)
QUICK = {"atoms": 16, "symmetry": "none", "n_jobs": 1, "random_state": shifted(0)}


@pytest.fixture(scope="module")
def tagger():
    return PatchPoolClassifier(**QUICK).fit(IMAGES, TagMatrix.of(Y, TAGS))


def test_it_answers_as_scikit_learn_does(tagger, tmp_path):
    chances, said = tagger.predict_proba(NEW), tagger.predict(NEW)
    assert tagger.classes_.tolist() == TAGS and get_tags(tagger).classifier_tags.multi_label
    assert said.shape == chances.shape == NEW_Y.shape and said.dtype.kind == "i"
    assert_array_equal(said, tagger.decision_function(NEW) > 0)
    assert_allclose(np.exp(tagger.predict_log_proba(NEW)), chances)
    assert tagger.score(NEW, NEW_Y) == metrics.accuracy_score(NEW_Y, said) > 0.9
    tagger.save(tmp_path / "tags.safetensors")
    for twin in (pickle.loads(pickle.dumps(tagger)), load(tmp_path / "tags.safetensors")):
        assert_array_equal(twin.predict_proba(NEW), chances)
        assert twin.model_.task.defaults == tagger.model_.task.defaults != ()


def test_figures_match_scikit_learn_on_the_known_tags(tagger):
    images, truth = tagged(200, seed=2, noise=90)
    hidden = generator(0).random(truth.shape) < 0.2
    found = evaluate(tagger, images, np.where(hidden, np.nan, truth)).metrics
    scores, said, each = tagger.decision_function(images), tagger.predict(images), []
    for at, name in enumerate(TAGS):
        own, known = found["by_tag"][name], ~hidden[:, at]
        has, values = truth[known, at], scores[known, at]
        each.append(metrics.average_precision_score(has, values))
        assert own["average_precision"] == pytest.approx(each[-1])
        assert own["auroc"] == pytest.approx(metrics.roc_auc_score(has, values))
        assert 1 - own["misses"]["rate"] == pytest.approx(
            metrics.recall_score(has, said[known, at])
        )
    assert found["average_precision"] == pytest.approx(np.mean(each))
    assert found["interval"][0] < found["average_precision"] <= found["interval"][1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_images_with_no_known_tag_do_not_count_as_right_in_their_groups(tagger):
    wrong, groups = 1.0 - tagger.predict(NEW), np.arange(len(NEW)) % 3
    wrong[::2] = wrong[groups == 0] = np.nan
    found = evaluate(tagger, NEW, wrong, groups)
    assert [own["accuracy"] for own in found.metrics["by_group"]] == [0, 0, None]
    assert "Each group" in found.html()


def test_named_columns_are_matched_in_any_order(tagger):
    shouted = TagMatrix.of(NEW_Y, [name.upper() for name in TAGS])
    assert tagger.score(NEW, shouted[:, ::-1]) == tagger.score(NEW, NEW_Y)
    with pytest.raises(DataError, match="has 3 tags, and the labels have 2"):
        tagger.score(NEW, NEW_Y[:, :2])
    with pytest.raises(DataError, match="are not the model's"):
        tagger.score(NEW, TagMatrix.of(NEW_Y, list("abc")))


def test_a_data_frame_names_the_tags_and_its_gaps_are_unknown():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(Y, columns=TAGS).astype("boolean")
    frame.iloc[0, 1] = pandas.NA
    assert TagMatrix.of(frame).columns == TAGS and np.isnan(TagMatrix.of(frame)).sum() == 1


def test_a_sparse_matrix_gives_the_same_model(tagger):
    sparse = PatchPoolClassifier(**QUICK).fit(IMAGES, csr_matrix(Y))
    assert sparse.classes_.tolist() == [0, 1, 2]
    assert_array_equal(sparse.predict_proba(NEW), tagger.predict_proba(NEW))


@pytest.mark.slow
def test_cross_val_score_takes_a_named_matrix():
    model, named = PatchPoolClassifier(**QUICK, holdout=0), TagMatrix.of(Y, TAGS)
    assert cross_val_score(model, IMAGES, named, cv=2, scoring="average_precision").min() > 0.9


def test_unknown_tags_are_not_learned_as_absent():
    labels = Y.astype(float)
    labels[np.flatnonzero(Y[:, 0])[20:], 0] = np.nan
    labels[:5] = np.nan
    said = PatchPoolClassifier(**QUICK).fit(IMAGES, labels).predict(NEW)
    assert metrics.recall_score(NEW_Y[:, 0], said[:, 0]) > 0.9


@pytest.mark.slow
def test_a_hundred_tags_of_which_most_are_rare_or_absent():
    labels = np.c_[Y, generator(0).random((150, 97)) < 0.01]
    with pytest.warns(UserWarning, match="The means leave out|no better than by chance"):
        model = PatchPoolClassifier(**QUICK).fit(IMAGES, labels)
    said = model.predict(NEW)
    assert (said[:, :3] == NEW_Y).mean() > 0.95 and said[:, 3:].mean() < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"preset": "paper", "features": 48}, {"holdout": 0.3}])
def test_other_routes_and_a_recall_for_one_tag(options):
    with pytest.warns(UserWarning, match="Too few images to confirm"):
        model = PatchPoolClassifier(**QUICK, **options, positive=2, recall=0.99).fit(IMAGES, Y)
    limits = model.model_.task.limits
    assert limits[2] < 0.5 and tuple(limits[:2]) == model.model_.task.defaults[:2]
    assert_array_equal(model.predict(NEW), model.predict_proba(NEW) >= limits)
    assert model.expected_["average_precision"] > 0.9


def test_each_tag_has_its_own_heat_map(tagger):
    image = NEW[NEW_Y.all(axis=1)][0]
    found = [tagger.explain(image, name) for name in TAGS]
    scores = logit(tagger.predict_proba(image[None])[0]) * tagger.model_.task.temperature
    assert_allclose([each.heat.sum() + each.constant for each in found], scores, atol=1e-3)
    assert tagger.explain(image).output == scores.argmax()
    row, column = np.unravel_index(found[2].heat.argmax(), (24, 24))
    assert 2 <= row < 12 and 12 <= column < 22


@pytest.mark.slow
def test_review_finds_a_flipped_tag():
    labels = Y.copy()
    labels[7, 1] ^= 1
    first = review(IMAGES, TagMatrix.of(labels, TAGS), **QUICK)[0]
    assert (first.index, first.reason) == (7, "mistake") and "upright" in first.detail
    assert list(first.suggested) == [name for name, has in zip(TAGS, Y[7], strict=True) if has]


def test_what_does_not_apply_is_refused(tagger):
    for call, message in [
        (lambda: tagger.adapt(NEW), "cannot be adapted"),
        (lambda: tagger.partial_fit(NEW, NEW_Y), "cannot go on learning"),
        (lambda: tagger.partial_fit(NEW, NEW_Y[:, 0]), "cannot go on learning"),
        (lambda: tagger.explain(NEW[0], "rust"), "no tag 'rust'. The tags are across"),
        (lambda: PatchPoolClassifier(class_weight="balanced").fit(IMAGES, Y), "does not apply"),
    ]:
        with pytest.raises(OptionError, match=message):
            call()
    for labels, message in [
        (2 * Y, "must be 0, 1, or NaN"),
        (0 * Y, "some usable images have and others lack"),
        (np.where(Y, 1, np.nan), "known to lack"),
    ]:
        with pytest.raises(DataError, match=message):
            PatchPoolClassifier().fit(IMAGES, labels)


@given(st.integers(0, 1000))
def test_the_loss_has_its_slopes_and_passes_over_unknown_tags(seed):
    rng = generator(seed)
    scores, signs, step = rng.normal(0, 4, (3, 5)), rng.integers(-1, 2, (3, 5)), 1e-6
    along = rng.normal(size=(3, 5))
    losses, slopes, _ = logistic(scores, signs)
    change = (logistic(scores + step * along, signs)[0] - losses) / step
    assert_allclose(change, (slopes * along).sum(axis=0), atol=1e-4)
    assert losses.min() >= 0
    assert_allclose(logistic(scores + 9 * (signs == 0), signs)[0], losses)


def test_each_tag_is_calibrated_on_its_own():
    rng, slopes, offsets = generator(0), [0.5, 4, 1], [0, 1, -3]
    scores = rng.normal(size=(20_000, 3))
    signs = np.where(rng.random(scores.shape) < expit(scores * slopes + offsets), 1, -1)
    found = calibrate_each(scores, signs * (rng.random(scores.shape) < 0.8), np.ones(len(scores)))
    assert_allclose(found.slopes, slopes, rtol=0.15)
    assert_allclose(found.offsets, offsets, atol=0.2)


def test_tags_that_cannot_be_learned_have_little_say():
    rng = generator(0)
    labels = rng.random((800, 50)) < 0.2
    targets = TagTargets.of(labels, np.ones(800), Options())
    scores = rng.normal(size=labels.shape) + 2 * labels * (np.arange(50) < 3)
    found = targets.focused(lambda: (scores, targets))
    assert (found.emphasis[:3] == 1).all() and 2 <= found.emphasis[3:].sum() < 3.5
    assert_array_equal(found.values, targets.values)
    assert set(found.strata) == {0, 1, 2, 50}


def test_copies_of_one_tag_do_not_narrow_the_interval_of_the_mean():
    truth = 1 * (generator(0).random((200, 1)) < 0.3)
    scores, units = generator(1).normal(2 * truth - 1), np.arange(200)
    one = Tagging(np.arange(1)).metrics(truth, scores, units)
    four = Tagging(np.arange(4)).metrics(truth.repeat(4, 1), scores.repeat(4, 1), units)
    assert_allclose(four["interval"], one["interval"])
    assert Tagging(np.arange(1)).metrics(0 * truth, scores, units)["average_precision"] is None


@pytest.mark.parametrize("kind", [list, set])
def test_lists_of_tags_are_refused_with_the_way_to_convert_them(kind):
    with pytest.raises(DataError, match="MultiLabelBinarizer"):
        PatchPoolClassifier().fit(IMAGES[:2], [kind("a"), kind("ab")])


def test_a_rare_tag_is_answered_and_one_that_cannot_be_learned_is_not():
    rng, count = generator(0), 20_000
    logits = rng.normal([-4, -4, -1], [2, 0.1, 0.1], (count, 3))
    truth = rng.random((count, 3)) < expit(logits)
    targets = TagTargets.of(TagMatrix.of(truth), np.ones(count), Options())
    task = targets.task([(logits, targets)])
    chances, said = task.answer(logits)
    has, plain = truth[:, 0], logits[:, 0] > 0
    assert metrics.f1_score(has, said[:, 0]) > metrics.f1_score(has, plain) + 0.04
    assert not said[:, 1:].any()
    assert_allclose(chances, expit(logits))
    assert_array_equal(task.margins(logits) > 0, said)
    # The labels that judge a threshold have no say in it.
    others = targets.take(rng.permutation(count))
    assert others.task([(logits, others)]).defaults == task.defaults
    assert targets.task([(logits[:0], targets.take(np.arange(0)))]).limits.tolist() == [0.5] * 3
