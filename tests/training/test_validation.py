"""The estimate: what it may not see, and what it may not depend on."""

from dataclasses import replace

import numpy as np
import pytest
from engine import answers, assert_same_arrays
from hypothesis import given
from hypothesis import strategies as st
from image_files import save
from numpy.testing import assert_array_equal
from seeds import generator, shifted
from synthetic import SMALL, fit, stripes

from patchpool import read_dataset
from patchpool.datasets.labels import extract
from patchpool.images import as_images
from patchpool.model.storage import load_model, save_model
from patchpool.shards import open_executor
from patchpool.stats.intervals import independent_count, proportion
from patchpool.training import estimate
from patchpool.training.atoms.learning import learn_atoms
from patchpool.training.loading import load
from patchpool.training.options import Options
from patchpool.training.pipeline import train
from patchpool.training.search.searching import search
from patchpool.training.selection import panel
from patchpool.training.selection.selector import select
from patchpool.training.validation.kinds import CrossValidation, choose_validation

PAPER = {"preset": "paper", "atoms": 10, "start_atoms": 20, "features": 48}
QUICK = {"preset": "fast", "atoms": 16, "symmetry": "none"}
GUARDED = {"positive": "class 0", "recall": 0.5}  # Which has even grafting cross-validated.


def one_fold(relabel, number=0, **given):
    """Cross-validate, and give one fold's scores and labels once `relabel` has had them."""
    options = Options(**given, seed=shifted())
    images, labels = stripes(150, 2, noise=250)
    with open_executor(threads=1) as executor:
        data = load(as_images(images), labels, options, executor)
        validation = choose_validation(data, options)
        assert isinstance(validation, CrossValidation)
        fold, values = validation.folds[number], data.targets.values.copy()
        values[fold] = relabel(values[fold])
        data = replace(data, targets=replace(data.targets, values=values))
        size, recipe, _ = search(data, options)
        data = data.resized(size)
        selection = select(data, learn_atoms(data, recipe.dictionary), recipe)
        scores = CrossValidation(data, [fold]).fit(selection).scores
    return scores.values[:, 1] - scores.values[:, 0], values[fold]


@pytest.mark.parametrize(
    "options",
    [PAPER | GUARDED, SMALL | GUARDED | {"grid": 4}, QUICK | {"pooling": "grid", "penalty": 0.1}],
    ids=["paper", "grafted", "fixed"],
)
def test_a_folds_own_labels_play_no_part_in_its_scores(options):
    honest, _ = one_fold(lambda labels: labels, **options)
    assert honest.std() > 0.05
    assert_array_equal(one_fold(lambda labels: 1 - labels, **options)[0], honest)


def test_what_the_default_chooses_once_for_all_folds_does_not_leak_their_labels():
    (honest, truth), (misled, _) = (
        np.hstack([one_fold(change, number, **QUICK) for number in range(4)])
        for change in (lambda own: own, lambda own: 1 - own)
    )
    assert np.corrcoef(honest, truth)[0, 1] > 0.3
    assert np.corrcoef(misled, truth)[0, 1] > np.corrcoef(honest, truth)[0, 1] - 0.1


@pytest.mark.parametrize("holdout", [None, 0.2])
def test_the_same_files_in_any_order_give_the_same_model(holdout, tmp_path):
    images, labels = stripes(30, noise=150)
    paths = np.array([str(save(tmp_path / f"{n}.png", image)) for n, image in enumerate(images)])
    order, groups = generator(0).permutation(90), np.arange(90) // 2
    first, second = (
        fit(paths[rows].tolist(), labels[rows], groups=groups[rows], holdout=holdout, **QUICK)
        for rows in (np.arange(90), order)
    )
    assert_same_arrays(first.model, second.model)
    assert first.model.record == second.model.record
    assert_array_equal(first.held_out.rows, order[second.held_out.rows])


def test_an_array_sorted_by_doubt_gets_a_fair_holdout():
    (clear, labels), (hopeless, _) = stripes(100, 2), stripes(100, 2, seed=1, noise=10_000)
    trained = fit(np.r_[hopeless, clear], np.r_[labels, labels], holdout=0.2, **QUICK)
    assert 0.3 < np.mean(trained.held_out.rows < 200) < 0.7


def test_unverified_labels_are_learned_from_and_never_scored():
    (images, labels), verified = stripes(30), np.arange(90) < 12
    for options in (Options(**QUICK), Options(**QUICK, holdout=0.5)):
        with open_executor() as executor:
            trained = train(as_images(images).with_verified(verified), labels, options, executor)
        assert len(trained.held_out) and verified[trained.held_out.rows].all()
        assert trained.model.record.expected["images"] == len(trained.held_out)
        assert trained.model.record.images == 90


def test_a_few_units_that_happen_to_be_right_count_as_few():
    clips, right = np.arange(300) // 50, np.arange(300) % 10 > 0
    assert independent_count(right, clips) < 20
    assert proportion(np.arange(300) > 0, clips)["interval"][0] < 0.55


@given(st.integers(0, 999), st.integers(1, 8), st.floats(0.05, 0.95))
def test_many_units_of_independent_images_count_nearly_in_full(seed, size, rate):
    outcomes = generator(seed).random(4000) < rate
    assert 2800 < independent_count(outcomes, np.arange(4000) // size) <= 4000


def slides(folder, pattern, tinted=True):
    """Each of twelve slides has two colours of its own, one for each class. Names mix them up."""
    rng, paths = generator(0), []
    tints = rng.permutation(np.indices((3, 3, 3)).reshape(3, -1).T)[:24] * 70 + 55
    for n in range(240):
        slide, label = n // 2 % 12, n % 2
        colour = tints[n % 24] if tinted else tints[0] + 2.5 * label
        image = rng.normal(colour, 25, (12, 12, 3)).clip(0, 255).astype(np.uint8)
        name = pattern.format(slide=slide, label="ab"[label], serial=rng.integers(16**6), n=n)
        paths.append(str(save(folder / name, image)))
    return paths, np.arange(240) % 2, np.arange(240) // 2 % 12


@pytest.mark.parametrize("holdout", [None, 0.2])
@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{serial:X}_CRC-HE-{slide:02}_Row_{n}.png",
        "{label}_{serial:x} x{slide:x}y.png",
        "{label}/lot {slide}/{serial}.png",
    ],
)
def test_a_field_of_the_names_that_holds_groups_is_found(pattern, holdout, tmp_path):
    paths, labels, truth = slides(tmp_path, pattern)
    with pytest.warns(UserWarning, match="`group_from` '"):
        record = fit(paths, labels, holdout=holdout, **QUICK).model.record
    assert record.expected["accuracy"] - 0.1 > record.expected_by_runs["accuracy"] < 0.75
    found = extract(record.expected_by_runs["group_from"], paths, "")
    assert len(set(found)) == len(set(zip(found, truth, strict=True))) == 12


@pytest.mark.parametrize("holdout", [None, 0.2])
def test_a_tables_column_of_subjects_is_held_out_through_any_split(holdout, tmp_path):
    paths, labels, truth = slides(tmp_path, "{serial}.png")
    cells = zip(paths, labels, truth, strict=True)
    rows = [f"{path},{label},{'ab'[label]},{slide or ''}" for path, label, slide in cells]
    (table := tmp_path / "set.csv").write_text("\n".join(["path,label,lesion,patient_id", *rows]))
    dataset, kept = read_dataset(table), generator(0).permutation(240)[:220]
    with pytest.warns(UserWarning, match="`group_column` patient_id"):
        record = fit(*dataset.take(kept), holdout=holdout, **QUICK).model.record
    assert dataset.groups is None and record.expected_by_runs["group_column"] == "patient_id"
    assert record.expected["accuracy"] - 0.1 > record.expected_by_runs["accuracy"] < 0.8


def test_too_many_scores_are_kept_as_a_sample_or_not_at_all(monkeypatch):
    images, labels = stripes(50)
    monkeypatch.setattr(estimate, "_MOST_KEPT_SCORES", 180)
    model = fit(images, labels, **QUICK).model
    assert np.bincount(model.held_out.truth).tolist() == [20] * 3
    assert model.record.expected["images"] == 150
    monkeypatch.setattr(estimate, "_MOST_KEPT_SCORES", 60)
    assert fit(images, labels, **QUICK).model.held_out is None


def test_fields_that_follow_the_class_or_say_nothing_are_passed_over(tmp_path):
    paths, labels, _ = slides(tmp_path, "{label}/{label}_{serial}_slide{slide}.png", tinted=False)
    assert "group_from" not in (fit(paths, labels, **QUICK).model.record.expected_by_runs or {})


def test_given_groups_are_not_second_guessed(tmp_path):
    paths, labels, truth = slides(tmp_path, "{serial}_slide{slide}.png")
    with pytest.warns(UserWarning, match="no better"):
        record = fit(paths, labels, groups=truth, **QUICK).model.record
    assert record.expected["images"] == 240
    assert "group_from" not in (record.expected_by_runs or {})


def test_large_images_are_streamed_through_one_trial(monkeypatch):
    # Labels at random keep the search doubling the size, up to one that no batch can hold.
    images, labels = generator(0).integers(0, 256, (48, 200, 200), np.uint8), np.arange(48) % 2
    with pytest.warns(UserWarning, match="no better"):
        whole = fit(images, labels, **QUICK).model
        monkeypatch.setattr(panel, "_BATCH_BYTES", 1)
        assert_same_arrays(fit(images, labels, **QUICK).model, whole)


@pytest.mark.parametrize("offset", [1.7e9, -1e12])
def test_a_large_offset_costs_a_regressor_nothing(offset, tmp_path):
    values = (rng := generator(0)).uniform(0, 60, 90)
    images = rng.normal(10 + 3 * values[:, None, None], 5, (90, 12, 12)).clip(0).astype(np.uint8)
    moved = fit(images, values + offset, regression=True, **QUICK)
    save_model(moved.model, tmp_path / "model")
    found = answers(load_model(tmp_path / "model"), images).scores - offset
    assert np.abs(found[:, 0] - values).mean() < 1.5 * moved.model.record.expected["mae"] < 3
