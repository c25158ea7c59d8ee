import inspect
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import sklearn
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from synthetic import SMALL, stripes

from patchpool import (
    DataError,
    OptionError,
    PatchPoolClassifier,
    PatchPoolRegressor,
    load,
    read_dataset,
)
from patchpool.estimators import supervised
from patchpool.training.options import Options

X, Y = stripes()
NEW, NEW_Y = stripes(10, seed=1)
NUMBERS = np.arange(len(X)) % 3
BLANK = np.full_like(X[:1], 128)


@pytest.fixture(scope="module")
def classifier():
    return PatchPoolClassifier(**SMALL).fit(X, pd.Series(Y))


def test_every_training_option_is_a_documented_parameter():
    parameters = inspect.signature(PatchPoolClassifier).parameters
    assert {field.name for field in fields(Options)} - set(parameters) == {"seed"}
    assert all(name in PatchPoolClassifier.__doc__ for name in parameters)
    only_for_classes = {"class_weight", "positive", "recall", "min_confidence"}
    shared = {name: p for name, p in parameters.items() if name not in only_for_classes}
    assert dict(inspect.signature(PatchPoolRegressor).parameters) == shared


def test_outputs_agree(classifier):
    probabilities = classifier.predict_proba(NEW)
    assert list(classifier.predict(NEW)) == list(NEW_Y)
    assert list(classifier.classes_[probabilities.argmax(axis=1)]) == list(NEW_Y)
    np.testing.assert_allclose(np.exp(classifier.predict_log_proba(NEW)), probabilities)
    assert classifier.score(NEW[:2], [NEW_Y[0], "other"], sample_weight=[3, 1]) == 0.75
    explanation = classifier.explain(NEW[0], "class 2")
    assert explanation.score == pytest.approx(classifier.decision_function(NEW[:1])[0, 2], abs=1e-3)
    assert classifier.unfamiliar(BLANK)[0] and np.median(classifier.novelty(NEW)) < 1


def test_fitted_attributes(classifier):
    assert classifier.n_atoms_ <= 16 and classifier.n_features_ <= 64
    assert (classifier.size_, classifier.symmetry_, classifier.penalty_) == ((24, 24), "none", 0.01)
    assert classifier.expected_["accuracy"] == 1
    assert not hasattr(clone(classifier), "classes_")
    with pytest.raises(NotFittedError):
        clone(classifier).save("never written")


@pytest.mark.parametrize("labels", [NUMBERS * 10, NUMBERS > 0, NUMBERS * 1.0, Y])
def test_load_keeps_the_labels_type(labels, tmp_path):
    fitted = PatchPoolClassifier(**SMALL).fit(X, labels)
    fitted.save(tmp_path / "model")
    loaded = load(tmp_path / "model", n_jobs=1)
    assert loaded.predict(X).dtype.kind == labels.dtype.kind and loaded.n_jobs == 1
    np.testing.assert_array_equal(loaded.predict_proba(NEW), fitted.predict_proba(NEW))


@pytest.mark.parametrize("labels", [[None, *Y[1:]], pd.Series([np.nan, *Y[1:]]), NUMBERS + 0.5])
def test_missing_and_continuous_labels_are_refused(labels):
    with pytest.raises(ValueError, match="Unknown label type"):
        PatchPoolClassifier(**SMALL).fit(X, labels)


def test_unknown_among_integer_classes():
    fitted = PatchPoolClassifier(**SMALL).fit(X, NUMBERS)
    images = np.stack([X[1], X[1] // 2 + X[2] // 2])
    fitted.min_confidence = fitted.predict_proba(images).max(axis=1).mean()
    assert fitted.predict(images).tolist() == [1, -1]
    assert fitted.score(images, [1, 2]) == 0.5
    with pytest.raises(OptionError):
        fitted.set_params(min_confidence=2).predict(images)


@pytest.mark.parametrize("targets", [NUMBERS * 100.0, np.c_[NUMBERS, -NUMBERS]])
def test_regressor(targets, tmp_path):
    PatchPoolRegressor(**SMALL).fit(X, targets).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert isinstance(loaded, PatchPoolRegressor)
    assert loaded.predict(X).shape == targets.shape and loaded.score(NEW, targets[:30]) > 0.9
    assert loaded.explain(X[1]).score == pytest.approx(loaded.predict(X[1:2]).ravel()[0], abs=1e-2)


def test_seed_decides_the_model_and_threads_do_not(classifier):
    def scores(**parameters):
        return clone(classifier).set_params(**parameters).fit(X, Y).decision_function(NEW)

    np.testing.assert_array_equal(scores(n_jobs=1), classifier.decision_function(NEW))
    assert not np.array_equal(scores(random_state=np.random.RandomState(1)), scores())


def test_files_and_unreadable_ones(classifier, tmp_path):
    for number, (image, label) in enumerate(zip(X, Y, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / label / f"{number}.png")
    broken = tmp_path / Y[0] / "0.png"
    assert classifier.score(*read_dataset(tmp_path)) == 1
    assert list(classifier.predict(pd.Series([str(broken)], index=[7]))) == [Y[0]]
    broken.write_bytes(b"no image")
    images, labels = read_dataset(tmp_path)
    with pytest.raises(DataError, match=r"0\.png"):
        classifier.predict(images)
    with pytest.raises(DataError, match=r"0\.png"):
        classifier.explain(broken)
    with pytest.raises(DataError, match=r"0\.png"):
        classifier.partial_fit(images, labels)
    with pytest.warns(UserWarning, match="skipped: 1"):
        clone(classifier).set_params(skip_unreadable=True).fit(images, labels)


def test_arrays_on_disk(classifier, tmp_path):
    zarr, dask_array = pytest.importorskip("zarr"), pytest.importorskip("dask.array")
    np.save(tmp_path / "x.npy", X)
    for array in (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(16, *X.shape[1:])),
        dask_array.from_array(X, (16, -1, -1, -1)),
    ):
        found = clone(classifier).fit(array, Y).predict_proba(array)
        np.testing.assert_array_equal(found, classifier.predict_proba(X))


def test_threads_at_once(classifier):
    def work(_):
        return clone(classifier).fit(X, Y).predict_proba(NEW), classifier.predict_proba(NEW)

    with ThreadPoolExecutor(3) as pool:
        assert (np.array(list(pool.map(work, range(3)))) == classifier.predict_proba(NEW)).all()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork(classifier):
    expected = classifier.predict_proba(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        refitted = pool.apply_async(clone(classifier).fit, (X, Y)).get(120)
        found = pool.apply_async(refitted.predict_proba, (X,)).get(120)
    np.testing.assert_array_equal(found, expected)


def test_grid_search_in_processes():
    search = GridSearchCV(PatchPoolClassifier(**SMALL), {"atoms": [4, 8]}, cv=2, n_jobs=2)
    assert search.fit(X, Y).score(NEW, NEW_Y) == 1
    assert (search.cv_results_["mean_test_score"] > 0.9).all()


def test_groups_and_weights_are_routed(monkeypatch):
    seen, train = [], supervised.train
    monkeypatch.setattr(supervised, "train", lambda *a, **k: seen.append(k) or train(*a, **k))
    groups, weights = np.arange(60) // 6, np.linspace(1, 2, 60)
    with sklearn.config_context(enable_metadata_routing=True):
        step = PatchPoolClassifier(**SMALL).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(step.set_score_request(sample_weight=True))
        GridSearchCV(pipeline, {}, cv=GroupKFold(2)).fit(X, Y, groups=groups, sample_weight=weights)
    assert [len(call["groups"]) for call in seen] == [30, 30, 60]
    np.testing.assert_array_equal(seen[-1]["sample_weight"], weights)


def test_a_client_survives_clone_and_pickle(classifier):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        copied = clone(make_pipeline(PatchPoolClassifier(**SMALL, scheduler=client)))[0]
        assert copied.scheduler is client
        unpickled = pickle.loads(pickle.dumps(copied.fit(X, Y)))
        assert copied.scheduler is client and unpickled.scheduler == client.scheduler.address
        np.testing.assert_array_equal(unpickled.predict_proba(NEW), classifier.predict_proba(NEW))


def test_stale_promises_are_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="Too few images to confirm a recall of 0.99"):
        fitted = PatchPoolClassifier(**SMALL, positive="class 1", recall=0.99).fit(X, Y)
    fitted.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.positive, loaded.recall) == ("class 1", 0.99)
    with pytest.warns(UserWarning, match="adapting.*calibration.*recall of 0.99") as caught:
        adapted = loaded.adapt(stripes(40, seed=2)[0])
    assert adapted.expected_ is None and loaded.expected_ is not None
    with pytest.warns(UserWarning, match="partial_fit.*calibration.*recall of 0.99") as more:
        assert loaded.partial_fit(NEW, NEW_Y).partial_fit(NEW, NEW_Y) is loaded
    assert len(more) == 1
    assert loaded.expected_ is None and caught[0].filename == more[0].filename == __file__


def test_partial_fit_needs_every_class_first(classifier):
    with pytest.raises(DataError, match="No image of class 'class 2'"):
        clone(classifier).partial_fit(X[:2], Y[:2], classes=np.unique(Y))
    first = clone(classifier).partial_fit(X, Y, classes=np.unique(Y))
    np.testing.assert_array_equal(first.predict_proba(NEW), classifier.predict_proba(NEW))
    with pytest.raises(DataError, match="no class 'dent'"):
        first.partial_fit(X[:1], ["dent"])
