"""Training from end to end: budgets, symmetry, honest estimates and awkward sets."""

import numpy as np
import oracles
import pytest
from engine import accuracy, answers, assert_close, assert_same_arrays
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool.errors import DataError
from patchpool.images import resize_pixels
from patchpool.model.storage import load_model, save_model, stored

IMAGES, LABELS = stripes(30)
NEW = stripes(30, seed=1)
PAPER = {"preset": "paper", "atoms": 10, "start_atoms": 20, "features": 48}


def saved(model, folder):
    save_model(model, folder / "model.safetensors")
    return load_model(folder / "model.safetensors")


@pytest.mark.parametrize(
    "preset", ["auto", "fast", pytest.param("accurate", marks=pytest.mark.slow), "paper"]
)
def test_each_preset_learns_with_no_options(preset):
    options = {"features": 200, "atoms": 30} if preset == "paper" else {}
    model = fit(*stripes(10), preset=preset, **options).model
    assert accuracy(model, *NEW) > 0.95


@pytest.mark.parametrize(
    ("pooling", "grid", "regions", "loss"),
    [
        ("grid", 2, 4, "squared-hinge"),
        ("grid", 3, 9, "squared-hinge"),
        ("pyramid", None, 21, "squared-hinge"),
        ("overcomplete", None, 100, "one-versus-all"),
    ],
)
def test_the_papers_fixed_poolings(pooling, grid, regions, loss):
    model = fit(IMAGES, LABELS, preset="paper", atoms=8, pooling=pooling, grid=grid).model
    assert (model.atoms, len(model.encoder.features), model.head.loss) == (8, 8 * regions, loss)
    assert accuracy(model, *NEW) > 0.9


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize(
    ("symmetry", "atoms", "features"),
    [("none", 5, 70), ("none", 30, 6), ("mirror", 7, 30), ("right-angles", 20, 25)],
)
def test_the_saved_model_keeps_to_its_caps_and_uses_every_atom(
    preset, symmetry, atoms, features, tmp_path
):
    options = {"symmetry": symmetry, "atoms": atoms, "features": features, "penalty": 0.01}
    trained = fit(*stripes(15, noise=90), preset=preset, start_atoms=40, **options)
    model = saved(trained.model, tmp_path)
    assert 0 < model.atoms <= atoms
    assert 0 < len(model.encoder.features) <= features
    sources, levels = model.encoder.extractor.sources, model.encoder.extractor.orbit_levels
    paired = np.isin(
        levels, [covariance.level for covariance in model.encoder.extractor.covariances]
    )
    unused = set(np.flatnonzero(~paired)) - set(sources.orbit[model.encoder.features.sources])
    # A triangle code is measured against the other atoms, so a lone atom keeps a companion.
    assert len(unused) <= (preset == "paper" and model.atoms == 2)


@pytest.mark.parametrize("options", [{"features": 1}, {"features": 8, "decay": 0.99}])
def test_pruning_to_very_few_atoms_leaves_a_model_that_sees(options):
    # Alone, an atom is always at the mean distance, so its triangle code is zero everywhere.
    new = stripes(50, 2, seed=99)
    models = [fit(*stripes(20, 2, seed=n), **PAPER | options, seed=n).model for n in range(12)]
    assert all(model.encoder(new[0]).std(axis=0).max() > 0 for model in models)
    # One or two atoms are a weak model, whose accuracy runs from chance to perfect with the seed.
    assert np.mean([accuracy(model, *new) for model in models]) > 0.6


# These routes have a plain penalty. Whole blocks would add prior scales and steadiness to it.
@pytest.mark.parametrize(
    "options",
    [PAPER, {"atoms": 8, "pooling": "grid", "grid": 2, "symmetry": "none", "penalty": 0.01}],
    ids=["paper", "auto"],
)
def test_the_saved_head_is_the_best_for_the_saved_features(options, tmp_path):
    images, labels = stripes(30, noise=120)
    model = saved(fit(images, labels, holdout=0, **options).model, tmp_path)
    pooled = model.encoder(images).astype(np.float64)
    assert_close(model.head.norm.moving_mean, pooled.mean(axis=0), 1e-3)
    assert_close(model.head.norm.moving_variance, pooled.var(axis=0), 1e-2)
    X, numbers = oracles.standardise(pooled), np.arange(90) % 3
    best = oracles.fitted_scores(model.head.loss, X, numbers, 3, model.head.penalty)
    assert_allclose(
        *(model.task.probabilities(each) for each in (model.head.scores(pooled), best)), atol=0.03
    )


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize(
    ("symmetry", "shape"),
    [("mirror", (26, 35, 3)), ("right-angles", (32, 32, 1)), ("right-angles", (27, 27, 3))],
)
def test_a_symmetry_leaves_the_saved_models_scores_unchanged(preset, symmetry, shape, tmp_path):
    images, labels = stripes(8, shape=shape)
    options = SMALL | {"preset": preset, "symmetry": symmetry, "atoms": 32, "start_atoms": 32}
    model = saved(fit(images, labels, **options).model, tmp_path)
    plain, *others = (answers(model, form).scores for form in oracles.forms(images, symmetry))
    assert plain.std(axis=0).min() > 0.01
    for scores in others:
        assert_close(scores, plain, 2e-3)


@pytest.mark.parametrize("symmetry", ["mirror", "right-angles"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_symmetry_survives_resizing(symmetry, dtype):
    images, labels = stripes(8, shape=(45, 45, 3))
    images = images.astype(dtype)
    model = fit(images, labels, **SMALL | {"symmetry": symmetry, "size": 21}).model
    plain, small = answers(model, images).scores, resize_pixels(images, 21, 21)
    flips = [images, images[:, ::-1], images[:, :, ::-1], images[:, ::-1, ::-1]]
    forms = zip(oracles.forms(images, symmetry), oracles.forms(small, symmetry), strict=True)
    for form, small_form in forms:
        assert_close(answers(model, small_form).scores, plain, 2e-3)
        if dtype == "uint8" and not any(np.array_equal(form, flip) for flip in flips):
            # Bytes are rounded between the axes, which a quarter turn swaps.
            assert_allclose(resize_pixels(form, 21, 21).astype(int), small_form, atol=1)
        else:
            assert_close(answers(model, form).scores, plain, 2e-3)


def arrows(per_class, seed, others):
    """Arrows that point left or right, among stripes of `others` more classes."""
    rng = generator(seed)
    rows, columns = np.mgrid[-12:12, -12:12]
    head = (columns < 0) & (np.abs(rows) < columns + 8)
    shape = head | ((np.abs(rows) < 2) & (np.abs(columns) < 8))
    moved = [np.roll(shape, rng.integers(-3, 4, 2), (0, 1)) for _ in range(2 * per_class)]
    images = (70 + 100 * np.array(moved) + rng.normal(0, 15, (2 * per_class, 24, 24))).clip(0, 255)
    images[per_class:] = images[per_class:, :, ::-1]
    rest, names = stripes(per_class, 2, (24, 24), seed, noise=150)
    labels = np.r_[np.repeat(["left", "right"], per_class), names[: others * per_class]]
    return np.r_[images.astype(np.uint8), rest[: others * per_class]], labels


@pytest.mark.parametrize(
    ("per_class", "others"), [(3, 0), (5, 0), (5, 2), (10, 2), (30, 0), (30, 2)]
)
def test_the_search_keeps_left_and_right_arrows_apart(per_class, others):
    model = fit(*arrows(per_class, 0, others), preset="fast").model
    assert model.record.symmetry == "none"
    assert accuracy(model, *arrows(20, 1, 0)) > 0.9


@pytest.mark.parametrize(
    "options",
    [PAPER, {"preset": "fast"}, {"atoms": 16, "features": 40}, SMALL | {"sample": 100}],
    ids=["paper", "searched", "grafted", "sampled"],
)
def test_held_out_images_play_no_part_in_the_estimating_model(options):
    images, labels = stripes(45, noise=90)
    first = fit(images, labels, holdout=0.2, **options)
    rows = first.held_out.rows
    images[rows] = generator(0).integers(256, size=images[rows].shape)
    second = fit(images, labels, holdout=0.2, **options)
    assert_array_equal(rows, second.held_out.rows)
    assert_same_arrays(first.estimating_model, second.estimating_model)
    assert not np.array_equal(first.model.head.weights, second.model.head.weights)


@pytest.mark.parametrize("options", [PAPER, SMALL], ids=["paper", "auto"])
def test_the_estimate_is_the_accuracy_of_heads_that_had_not_seen_those_images(options):
    images, labels = stripes(60, noise=200)
    trained = fit(images, labels, **options)
    expected, held_out = trained.model.record.expected, trained.held_out.rows
    assert expected["images"] == len(held_out) > 0
    right = trained.model.task.classes[trained.held_out.values.argmax(axis=1)] == labels[held_out]
    assert expected["accuracy"] == pytest.approx(right.mean())
    blind = answers(trained.estimating_model, images[held_out]).scores
    # These are other heads, so they only roughly agree. Scores of the wrong rows would not at all.
    assert np.corrcoef(blind.ravel(), trained.held_out.values.ravel())[0, 1] > 0.75
    low, high = expected["interval"]
    reach = (high - low) * 0.8  # Three standard errors, since one interval in twenty misses.
    assert accuracy(trained.model, *stripes(300, seed=1, noise=200)) == pytest.approx(
        expected["accuracy"], abs=reach
    )


def test_random_labels_promise_no_more_than_chance():
    sets = generator(0).integers(0, 256, (8, 200, 12, 12), np.uint8)
    models = [fit(each[:150], np.arange(150) % 2, preset="fast", atoms=32).model for each in sets]
    # One estimate has a standard error of 6 points, and so their mean has one of 2.
    assert np.mean([model.record.expected["accuracy"] for model in models]) < 0.56
    sureness = [answers(model, sets[0, 150:]).probabilities.max(axis=1) for model in models]
    assert np.mean(sureness) < 0.6


def test_probabilities_are_calibrated():
    model = fit(*stripes(150, noise=200), **SMALL).model
    images, labels = stripes(300, seed=1, noise=200)
    confidence = answers(model, images).probabilities.max(axis=1).mean()
    assert 0.5 < confidence < 0.97
    assert confidence == pytest.approx(accuracy(model, images, labels), abs=0.07)


@pytest.mark.parametrize("fill", [-9999, np.finfo(np.float32).min])
def test_marks_for_no_data_do_not_drown_the_rest(fill):
    images, labels = stripes(10)
    images = (images / 255).astype(np.float32)
    images[::7, :3] = fill
    new, names = stripes(10, seed=1)
    assert accuracy(fit(images, labels, preset="fast").model, new / 255, names) > 0.9


def test_fixed_pooling_obeys_the_lower_of_both_counts_of_atoms():
    assert fit(*stripes(5), atoms=17, start_atoms=5, pooling="grid").model.atoms <= 5


def test_a_rare_class_is_found():
    images, labels = stripes(100, noise=60)
    kept = (labels != "class 2") | (np.arange(300) < 18)
    model = fit(images[kept], labels[kept], preset="fast").model
    new, names = stripes(30, seed=1, noise=60)
    assert accuracy(model, new[names == "class 2"], names[names == "class 2"]) > 0.8


@pytest.mark.parametrize("options", [PAPER, SMALL], ids=["paper", "auto"])
def test_class_weights_shift_decisions_as_sample_weights_do(options):
    images, labels = stripes(60, 2, noise=300)
    new = stripes(100, 2, seed=1, noise=300)[0]
    plain = fit(images, labels, **options).model
    by_class = fit(images, labels, class_weight={"class 1": 10}, **options).model
    weights = np.where(labels == "class 1", 10, 1)
    by_sample = fit(images, labels, sample_weight=weights, **options).model
    shares = [answers(model, new).decisions.mean() for model in (plain, by_class, by_sample)]
    assert shares[1] > shares[0] + 0.05
    assert shares[2] == pytest.approx(shares[1], abs=0.05)


def test_images_with_no_weight_change_nothing():
    weights = np.arange(90) < 60
    first = fit(IMAGES, LABELS, sample_weight=weights, **SMALL)
    images, labels = np.r_[IMAGES[:60], NEW[0][60:]], np.r_[LABELS[:60], np.roll(LABELS[60:], 1)]
    assert_same_arrays(fit(images, labels, sample_weight=weights, **SMALL).model, first.model)
    assert first.model.record.images == len(first.training_images.fingerprints) == 60


@pytest.mark.parametrize("options", [PAPER, {"preset": "fast"}], ids=["paper", "fast"])
def test_regression_recovers_two_targets_in_their_own_units(options):
    def make(count, seed):
        rng = generator(seed)
        images, cover = rng.normal(128, 2, (count, 24, 24)), rng.integers(2, 23, count)
        for image, rows in zip(images, cover, strict=True):
            image[:rows] += 50 * np.sin(np.arange(24))
        return images.astype(np.uint8), np.c_[5000 + 100 * cover, -cover / 1000]

    model = fit(*make(120, 0), regression=True, **options).model
    images, truth = make(60, 1)
    errors = answers(model, images).scores - truth
    assert model.task.kind == "regressor"
    assert (np.square(errors).mean(axis=0) < 0.1 * truth.var(axis=0)).all()
    assert model.record.expected["rmse"] < 0.3 * truth[:, 0].std()


def test_a_constant_target_is_predicted():
    model = fit(IMAGES[:30], np.full(30, 4.5), regression=True, preset="fast").model
    assert_allclose(answers(model, NEW[0]).scores, 4.5, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [PAPER | {"atoms": 32, "start_atoms": 64, "features": 200}, SMALL, {}],
    ids=["paper", "capped", "default"],
)
@pytest.mark.parametrize("per_class", [1, 2, 5])
def test_very_few_images(options, per_class, tmp_path):
    found = []
    for seed in range(2, 5):
        images, labels = stripes(per_class, seed=seed)
        trained = fit(images, labels, **options)
        model = saved(trained.model, tmp_path)
        selected_on = ~np.isin(range(len(labels)), trained.held_out.rows if options else [])
        assert accuracy(model, images[selected_on], labels[selected_on]) == 1
        found.append(accuracy(model, *NEW))
    # Among thousands of candidates, some separate a handful of images by chance alone.
    if per_class == 5 or not options:
        assert np.mean(found) > 0.8


@pytest.mark.parametrize("options", [PAPER, SMALL, {}], ids=["paper", "capped", "default"])
def test_constant_images_give_a_refusal_or_no_confidence(options):
    images = np.full((20, 24, 24, 3), 77, np.uint8)
    try:
        model = fit(images, np.arange(20) % 2, **options).model
    except DataError as error:
        assert "tells the labels apart" in str(error)
    else:
        assert all(np.isfinite(array).all() for array in stored(model).arrays.values())
        assert_allclose(answers(model, images).probabilities, 0.5, atol=0.05)


@pytest.mark.parametrize("options", [SMALL, {"preset": "fast"}], ids=["capped", "fast"])
def test_flat_images_are_told_apart_by_colour(options):
    rng = generator(0)
    colours = np.array([[150, 90, 90], [90, 150, 90], [40, 40, 40]])[np.arange(90) % 3]
    images = np.tile((colours + rng.integers(-9, 9, (90, 3)))[:, None, None], (1, 24, 24, 1))
    images = images.astype(np.uint8)
    model = fit(images[:45], LABELS[:45], **options).model
    assert accuracy(model, images[45:], LABELS[45:]) == 1


def test_two_hundred_classes():
    rng = generator(0)
    labels = np.arange(800) % 200
    patterns = rng.uniform(40, 210, (200, 4, 4, 3)).repeat(4, axis=1).repeat(4, axis=2)
    images = (patterns[labels] + rng.normal(0, 5, (800, 16, 16, 3))).astype(np.uint8)
    model = fit(images[:600], labels[:600], size=16, **SMALL).model
    assert model.task.classes.tolist() == list(range(200))
    assert accuracy(model, images[600:], labels[600:]) > 0.95
