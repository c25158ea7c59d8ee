import numpy as np
import oracles
import pytest
from engine import CODES, every_feature, regressor_of, second_order, with_prototypes
from hypothesis import given, settings
from hypothesis import strategies as st
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool.batchnorm import BatchNorm
from patchpool.errors import DataError, OptionError
from patchpool.features.bank import ThresholdBank
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import SYMMETRIES, rectangles, transform
from patchpool.images import PixelFormat
from patchpool.model.explanation import explain
from patchpool.training.atoms.dictionary import learn_bank, sample_patches

PAPER = {"preset": "paper", "atoms": 24, "features": 200, "decay": 0}


def regressor(extractor, features, shape, weights, means):
    norm = BatchNorm(len(features)).eval()
    norm.moving_mean = np.asarray(means, float)
    size = PixelFormat(*shape, "uint8", (0.0,) * shape[2], (1.0,) * shape[2])
    bias = np.ones(weights.shape[1], np.float32)
    return regressor_of(size, extractor, features, norm, weights, bias)


def random_model(rng, shape, symmetry, code, margin, grid):
    images = rng.integers(256, size=(6, *shape), dtype=np.uint8)
    banks = tuple(
        learn_bank(
            sample_patches(oracles.at_level(images.astype(np.float32), level), 300, margin, rng),
            3,
            rng,
            code=code,
            normalised=code is not ThresholdBank or level == 0,
            symmetry=symmetry,
            level=level,
            margin=margin,
            rounds=1,
        )
        for level in (0, 1)
    )
    extractor = Extractor(banks, grid, ("max", "mean"))
    every = Features.product(np.arange(len(extractor.sources.kind)), rectangles(grid))
    features = every.take(rng.permutation(len(every))[:60])
    weights = rng.normal(size=(len(features), 2)).astype(np.float32)
    model = regressor(extractor, features, shape, weights, np.zeros(len(features)))
    pooled = model.encoder(images)
    model.head.norm.moving_mean = pooled[1:].mean(axis=0, dtype=float)
    model.head.norm.gamma, model.head.norm.beta = rng.uniform(0.5, 2, (2, len(features)))
    return model, images


@given(
    seed=st.integers(0, 1000),
    height=st.integers(12, 27),
    width=st.integers(12, 27),
    bands=st.sampled_from([1, 3, 4]),
    symmetry=st.sampled_from(list(SYMMETRIES)),
    code=st.sampled_from(CODES),
    margin=st.integers(0, 2),
    grid=st.integers(1, 5),
)
def test_heat_and_one_constant_add_up_to_the_score(
    seed, height, width, bands, symmetry, code, margin, grid
):
    shape = (height, height if symmetry == "right-angles" else width, bands)
    rng = generator(seed)
    model, images = random_model(rng, shape, symmetry, code, margin, grid)
    constant = explain(model, images[1], 1).constant
    for image in (images[0], np.zeros_like(images[0])):
        found = explain(model, image, 1)
        score = model.head.scores(model.encoder(image[None]))[0, 1]
        assert found.heat.shape == shape[:2]
        assert abs(found.heat.sum() + constant - score) <= 1e-4 * np.abs(found.contributions).sum()


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("symmetry", ["mirror", "right-angles"])
def test_heat_turns_with_the_image(symmetry, code):
    model, images = random_model(generator(0), (22, 22, 3), symmetry, code, 0, 4)
    heat = explain(model, images[0]).heat
    for member in range(1, SYMMETRIES[symmetry]):
        turned = explain(model, transform(images[0], member, (0, 1))).heat
        np.testing.assert_allclose(turned, transform(heat, member, (0, 1)), atol=1e-3 * heat.std())


def second_order_model(rng, shape, symmetry, grid, block):
    """Every kind of pooling, under a head with prototypes."""
    images = rng.integers(256, size=(24, *shape), dtype=np.uint8)
    extractor = second_order(rng, images.astype(np.float32), symmetry, grid, (block, 1))
    features = every_feature(extractor)
    first_order = rng.choice(len(extractor.every_region()), 40, replace=False)
    features = features.take(np.r_[first_order, -60:0])
    weights = rng.normal(size=(len(features), 2)).astype(np.float32)
    model = regressor(extractor, features, shape, weights, np.zeros(len(features)))
    return with_prototypes(model, images, rng), images


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    side=st.integers(12, 35),
    symmetry=st.sampled_from(list(SYMMETRIES)),
    grid=st.integers(2, 5),
    block=st.sampled_from([1, 2, 4]),
)
def test_covariances_and_prototypes_add_up_and_turn_with_the_image(
    seed, side, symmetry, grid, block
):
    rng = generator(seed)
    model, images = second_order_model(rng, (side, side, 1), symmetry, grid, block)
    for image in (np.zeros_like(images[0]), images[0]):
        found, tolerance = explain(model, image, 1), 1e-4
        total = np.abs(found.contributions).sum()
        assert abs(found.heat.sum() + found.constant - found.score) <= tolerance * total
        assert abs(found.contributions.sum() + found.constant - found.score) <= tolerance * total
    member = SYMMETRIES[symmetry] - 1
    turned = explain(model, transform(images[0], member, (0, 1)), 1).heat
    np.testing.assert_allclose(
        turned, transform(found.heat, member, (0, 1)), atol=0.02 * turned.std()
    )
    assert {each.kind for each in found.top(1000)} == {"max", "mean", "covariance"}


def test_a_covariances_heat_lies_on_the_texture_that_made_it():
    rng = generator(0)
    model, images = second_order_model(rng, (48, 48, 1), "none", 4, 2)
    features = model.encoder.extractor.entries(0)
    weights = rng.normal(size=(len(features), 1)).astype(np.float32)
    model = regressor(
        model.encoder.extractor, features, (48, 48, 1), weights, np.ones(len(features))
    )
    image = np.full_like(images[0], 128)
    image[8:16, 30:38] = images[0, :8, :8]
    heat = np.abs(explain(model, image).heat)
    assert heat[4:20, 26:42].sum() > 0.8 * heat.sum()


def dot_detector(kind, box, mean):
    """One feature, whose response is the brightness of a patch's centre above 100."""
    atom = np.zeros((1, 5, 5, 1), np.float32)
    atom[0, 2, 2] = 1
    bank = ThresholdBank(
        atoms=atom, limits=np.array([[100, 0]], np.float32), normalised=False, margin=2
    )
    features = Features(np.array([0]), np.array([box]))
    weights = np.ones((1, 1), np.float32)
    return regressor(Extractor((bank,), 4, (kind,)), features, (32, 32, 1), weights, [mean])


@pytest.fixture
def dots():
    image = np.zeros((32, 32, 1), np.uint8)
    image[5, 6], image[10, 25], image[26, 12] = 190, 130, 250
    return image


def test_a_maximum_lands_on_the_patch_that_won_within_its_region(dots):
    found = explain(dot_detector("max", (0, 0, 2, 4), 10), dots)
    expected = np.zeros((32, 32))
    expected[3:8, 4:9] = (90 - 10) / 25
    np.testing.assert_allclose(found.heat, expected, atol=1e-3)


def test_a_maximum_below_average_is_spread_over_its_region(dots):
    heat = explain(dot_detector("max", (0, 0, 2, 4), 150), dots).heat
    np.testing.assert_allclose(heat[:14], (90 - 150) / (16 * 32), rtol=1e-3)
    assert not heat[18:].any()


def test_a_mean_is_shared_by_each_response_less_the_usual(dots):
    heat = explain(dot_detector("mean", (0, 0, 4, 4), 0.2), dots).heat
    excess = heat[[5, 10, 26], [6, 25, 12]] - heat[18, 18]
    assert heat[18, 18] < 0
    np.testing.assert_allclose(excess / excess[0], np.array([90, 30, 150]) / 90, rtol=1e-3)


@pytest.mark.parametrize("options", [PAPER, {"symmetry": "right-angles"}, {}])
def test_heat_finds_a_planted_mark(options):
    rng = generator(0)
    images = rng.normal(110, 8, (160, 32, 32, 1)).astype(np.uint8)
    marked, places = np.arange(160) % 2, rng.integers(3, 24, (160, 2))
    for image, (top, left) in zip(images[1::2], places[1::2], strict=True):
        image[top : top + 5, left + 2] = image[top + 2, left : left + 5] = 240
    model = fit(images[:120], marked[:120], **SMALL | options).model
    distances = []
    for image, (top, left) in zip(images[121::2], places[121::2], strict=True):
        found = explain(model, image)
        peak = np.unravel_index(found.heat.argmax(), found.heat.shape)
        assert found.output == 1
        assert explain(model, image, 0).heat[peak] < 0
        distances.append(np.abs(np.subtract(peak, (top + 2, left + 2))).max())
    assert np.mean(np.less_equal(distances, 4)) >= 0.8  # By chance, it would be a twelfth.


@pytest.fixture(scope="module")
def trained():
    images, labels = stripes()
    return fit(images, labels, **SMALL).model, images


def test_top_lists_the_largest_contributions(trained):
    model, images = trained
    found = explain(model, images[2])
    top = found.top(5)
    assert found.output == 2
    assert [abs(each.contribution) for each in top] == sorted(abs(found.contributions))[:-6:-1]
    for each in top:
        assert each.box == tuple(model.encoder.features.boxes[each.feature])
        assert (each.contribution > 0) == (each.more == (model.head.weights[each.feature, 2] > 0))


def test_impossible_requests_are_refused(trained):
    model, images = trained
    for output in (-1, 3, "class 0"):
        with pytest.raises(OptionError, match="from 0 to 2"):
            explain(model, images[0], output)
    with pytest.raises(DataError, match="shape"):
        explain(model, images[0, :10])
