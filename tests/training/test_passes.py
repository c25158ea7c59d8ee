"""The passes over stored cells, the head and grafting, against plain NumPy and scikit-learn."""

from dataclasses import dataclass

import numpy as np
import oracles
import pytest
from engine import assert_close, every_feature, random_bank
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from synthetic import stripes

from patchpool.batchnorm import BatchNorm
from patchpool.datasets.image_set import ImageSet
from patchpool.features.extractor import Extractor
from patchpool.features.geometry import rectangles
from patchpool.images import as_images, survey
from patchpool.model.head import Head
from patchpool.shards import open_executor
from patchpool.simd import unpack
from patchpool.training import presets
from patchpool.training.head.design_matrix import DesignMatrix, Problem, WeightTiles, in_shards
from patchpool.training.head.dual import DualFitter, weighted_grams
from patchpool.training.head.fitter import Prior
from patchpool.training.head.losses import LOSSES
from patchpool.training.head.primal import PrimalFitter
from patchpool.training.selection.candidates import Candidates
from patchpool.training.selection.grafting import Schedule, graft
from patchpool.training.selection.ridge import among, packed, unpacked, weigh


@pytest.fixture(scope="module")
def executor():
    with open_executor(threads=1) as executor:
        yield executor


@dataclass
class Case:
    """Candidates, with all their values (images, candidates) from the float64 encoder."""

    candidates: Candidates
    values: np.ndarray
    targets: np.ndarray

    @classmethod
    def make(cls, executor, loss, count=90, outputs=3, weights=None, grid=3, orbits=4, **bank):
        rng = generator(0)
        pixels = stripes(count, outputs, (14, 14, 1), noise=90)[0][:count]
        targets = np.arange(count) % outputs
        if loss == "squared":
            targets = (np.eye(outputs)[targets] + rng.normal(0, 0.1, (count, outputs))).astype("f4")
        elif loss == "logistic":
            targets = (2 * np.eye(outputs, dtype="f4")[targets] - 1) * (
                rng.random((count, outputs)) < 0.8
            )
        kinds = ("max",) if bank.setdefault("triangle", False) else ("max", "mean")
        extractor = Extractor((random_bank(rng, orbits, 1, **bank),), grid, kinds)
        size = survey(as_images(pixels))
        images = ImageSet.load(executor, as_images(pixels), size, (14, 14))
        weights = np.ones(count) if weights is None else weights
        problem = Problem(images, loss, outputs, targets.T, weights)
        candidates = Candidates(
            extractor, images.cells(extractor), extractor.every_region(), problem
        )
        values = oracles.features(extractor, size.to_working(pixels), rectangles(grid)).T
        return cls(candidates, values, targets)

    def stored(self, design):
        """A design's own rounded values, (images, features)."""
        images = design.images
        parts = images.executor.stream(lambda shard: unpack(shard["features"]), design.shards)
        return images.join(parts).T.astype(np.float64)


def some_weights(count):
    return generator(1).uniform(0.2, 3, count) * (np.arange(count) % 5 != 4)


@pytest.mark.parametrize("name", LOSSES)
@settings(max_examples=10)
@given(seed=st.integers(0, 999), outputs=st.integers(2, 7), spread=st.sampled_from([1, 5, 300]))
def test_losses_and_slopes_match_finite_differences(name, seed, outputs, spread):
    rng = generator(seed)
    scores = rng.normal(0, spread, (9, outputs))
    targets = rng.normal(size=(9, outputs)) if name == "squared" else rng.integers(outputs, size=9)
    targets = rng.integers(-1, 2, (9, outputs)) if name == "logistic" else targets
    losses, slopes, curvatures = LOSSES[name](scores.T.astype(np.float32), targets.T)
    assert_allclose(losses, oracles.loss(name, scores, targets), rtol=1e-4, atol=1e-4)
    assert_allclose(slopes.T, oracles.slopes(name, scores, targets), rtol=1e-3, atol=1e-3)
    assert (curvatures >= -1e-6).all()


@settings(max_examples=20)
@given(
    loss=st.sampled_from(list(LOSSES)),
    count=st.sampled_from([9, 32, 33, 75]),
    outputs=st.sampled_from([2, 3, 6, 7, 13]),
    features=st.sampled_from([1, 5, 6, 7, 48, 49, 101]),
)
def test_scores_and_gradients_match_numpy(executor, loss, count, outputs, features):
    rng, shares = generator(features), some_weights(count)
    case = Case.make(executor, loss, count, outputs, shares)
    chosen = rng.choice(case.values.shape[1], features, replace=False)
    design, problem = case.candidates.design(chosen), case.candidates.problem
    X = case.stored(design)
    assert_close(X, case.values[:, chosen], 2e-3)
    weights, bias = rng.normal(0, 0.2, (features, outputs)), rng.normal(size=outputs)
    head, scores = Head(BatchNorm(features, eps=1e-12), weights, bias, loss, 1), X @ weights + bias
    assert_close(design.scores(head), scores, 1e-5)

    shares = shares / shares.sum()
    residuals = oracles.slopes(loss, scores, case.targets) * shares[:, None]
    value, products, sums, _ = design.gradient(problem, WeightTiles(head))
    assert value == pytest.approx(shares @ oracles.loss(loss, scores, case.targets), rel=1e-4)
    assert_close(products, X.T @ residuals, 1e-4)
    assert_close(sums, residuals.sum(axis=0), 1e-4)
    assert_close(design.moments(problem).variance, X[shares > 0].var(axis=0), 1e-4)


@settings(max_examples=15)
@given(
    grid=st.integers(1, 5),
    symmetry=st.sampled_from(["none", "mirror", "right-angles"]),
    triangle=st.booleans(),
    outputs=st.integers(2, 7),
    count=st.sampled_from([40, 70]),
)
def test_the_scan_matches_stored_candidates(executor, grid, symmetry, triangle, outputs, count):
    rng, shares = generator(0), some_weights(count)
    bank = {"symmetry": symmetry, "triangle": triangle}
    case = Case.make(executor, "softmax", count, outputs, shares, grid, 3, **bank)
    candidates, chosen = case.candidates, np.array([0, 2])
    design = candidates.design(chosen)
    head = Head(
        candidates.norm(chosen), rng.normal(size=(2, outputs)), np.ones(outputs), "softmax", 1
    )
    slopes = oracles.slopes("softmax", design.scores(head).astype(float), case.targets)
    X = oracles.standardise(case.values, shares > 0)
    expected = X.T @ (slopes * shares[:, None]) / shares.sum()
    assert_close(candidates.gradients(design, head, None), expected, 2e-2)
    sketch = rng.normal(size=(2, outputs))
    assert_close(candidates.gradients(design, head, sketch), expected @ sketch.T, 2e-2)
    numbers = np.arange(X.shape[1])
    assert_array_equal(candidates.numbers(every_feature(candidates.extractor)), numbers)


def solve_with_scikit_learn(loss, X, targets, weights, penalty):
    inverse = 1 / (penalty * weights.sum())
    solver = LogisticRegression(C=inverse, solver="newton-cg", tol=1e-8)
    if loss == "squared":
        solver = Ridge(alpha=1 / inverse)
    elif loss == "squared-hinge":  # A large scaling all but frees liblinear's bias.
        solver = LinearSVC(C=inverse, dual=False, intercept_scaling=100, tol=1e-10)
    if loss == "softmax":  # Smoothing is each image once under every label, suitably weighted.
        shares = 0.9 * np.eye(3)[targets] + 0.1 / 3
        X, targets = X.repeat(3, axis=0), np.tile(range(3), len(X))
        weights = (weights[:, None] * shares).ravel()
    if loss == "logistic":  # Likewise for each tag, with no weight where it is unknown.
        both, labels = np.vstack([X, X]), np.repeat([1, 0], len(X))
        shares = (
            np.r_[0.5 + 0.45 * own, 0.5 - 0.45 * own] * np.tile(weights * own**2, 2)
            for own in targets.T
        )
        fits = [clone(solver).fit(both, labels, each) for each in shares]
    else:
        problems = [targets == k for k in range(3)] if loss == "one-versus-all" else [targets]
        fits = [clone(solver).fit(X, each, weights) for each in problems]
    return np.vstack([fit.coef_ for fit in fits]).T, np.hstack([fit.intercept_ for fit in fits])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("features", [12, 200])
def test_the_head_matches_scikit_learn(executor, loss, features):
    shares, penalty = some_weights(120), 0.05
    case = Case.make(executor, loss, 120, weights=shares)
    chosen = generator(0).choice(case.values.shape[1], features, replace=False)
    design, problem = case.candidates.design(chosen), case.candidates.problem
    fitter = PrimalFitter.on(design, problem)
    head = fitter.fit(problem, penalty, problem.blank_head(penalty))
    X = oracles.standardise(case.stored(design), shares > 0)
    assert_close(design.scores(head), X @ head.weights + head.bias, 1e-4)

    def objective(weights, bias):
        losses = oracles.loss(loss, X @ weights + bias, case.targets)
        return np.average(losses, weights=shares) + penalty / 2 * np.square(weights).sum()

    weights, bias = solve_with_scikit_learn(loss, X, case.targets, shares, penalty)
    assert objective(head.weights, head.bias) == pytest.approx(objective(weights, bias), rel=0.01)
    assert np.linalg.norm(head.weights - weights) < 0.1 * np.linalg.norm(weights)


@pytest.fixture(scope="module")
def papers_case(executor):
    return Case.make(executor, "one-versus-all", 150, grid=4, orbits=12, triangle=True)


@pytest.mark.parametrize(("decay", "atoms"), [(0, 12), (0.7, 12), (0, 3)])
def test_batches_of_one_pick_what_brute_force_picks(papers_case, decay, atoms):
    candidates, X = papers_case.candidates, oracles.standardise(papers_case.values)
    schedule = Schedule(10, atoms, decay, 0.01, growth=0, least_batch=1, refit_steps=100)
    *_, last = graft(candidates, schedule)
    maps = np.arange(12).repeat(100)
    expected = oracles.graft(X, maps, papers_case.targets, 3, 10, decay, 0.01, atoms)
    assert candidates.numbers(last.features).tolist() == expected
    assert last.atoms == len(set(maps[expected]))


def test_more_decay_uses_fewer_atoms(papers_case):
    ends = [
        list(graft(papers_case.candidates, Schedule(24, 12, decay, 0.01)))[-1]
        for decay in (0, 0.6, 0.95)
    ]
    assert [len(end.features) for end in ends] == [24] * 3
    assert ends[0].atoms > ends[1].atoms > ends[2].atoms


@settings(max_examples=12)
@given(
    features=st.integers(1, 120),
    atoms=st.integers(2, 9),
    growth=st.sampled_from([0.12, 1.0]),
    outputs=st.sampled_from([2, 20]),
)
def test_every_round_adds_new_features_within_the_caps(executor, features, atoms, growth, outputs):
    candidates = Case.make(executor, "softmax", 60, outputs, grid=2, symmetry="mirror").candidates
    earlier = []
    for stage in graft(candidates, Schedule(features, atoms, 0.3, 0.01, growth)):
        numbers = candidates.numbers(stage.features).tolist()
        assert numbers[: len(earlier)] == earlier
        assert len(earlier) < len(set(numbers)) == len(numbers)
        assert stage.atoms == 2 * len(set(candidates.orbits[numbers])) <= atoms
        earlier = numbers
    assert len(earlier) == min(features, atoms // 2 * 4 * 9)


def stripes_design(executor, loss, count, weights):
    case = Case.make(executor, loss, count, weights=weights)
    chosen = generator(0).choice(case.values.shape[1], 200, replace=False)
    return case.candidates.design(chosen), case.candidates.problem


@pytest.mark.parametrize("loss", ["softmax", "squared", "logistic"])
@pytest.mark.parametrize("differences", [0, 40])
def test_a_fit_in_the_images_span_is_the_fit_on_the_weights(executor, loss, differences):
    rng = generator(1)
    design, problem = stripes_design(executor, loss, 70, some_weights(70))
    spread = np.sqrt(design.moments(problem).variance)[:, None]
    moves = spread * rng.normal(0, 0.05, (200, differences))
    prior = Prior(rng.uniform(0.3, 2, 200), in_shards(moves) if differences else (), (150, 50))
    folds = [problem.within(np.arange(70) % 4 != at) for at in range(2)]
    factors, heads = np.array([[1, 1], [0.4, 3]]), []
    for kind in (DualFitter, PrimalFitter):
        fitters = kind.on(design, problem, prior=prior).reweighed(folds, factors)
        pairs = zip(fitters, folds, strict=True)
        heads.append([one.fit(own, 0.05, own.blank_head(0.05), 300, 1e-7) for one, own in pairs])
    for dual, primal in zip(*heads, strict=True):
        assert np.linalg.norm(dual.weights - primal.weights) < 0.03 * np.linalg.norm(primal.weights)
        assert_close(design.scores(dual), design.scores(primal), 0.03)


@settings(max_examples=15)
@given(st.integers(2, 300), st.integers(1, 3), st.integers(-12, 3), st.integers(0, 9))
def test_a_fit_in_the_span_of_copies_is_finite_at_any_penalty(executor, count, kinds, power, seed):
    rng = generator(seed)
    pixels = as_images(np.zeros((count, 8, 8), np.uint8))
    images = ImageSet.load(executor, pixels, survey(pixels), (8, 8))
    pooled = rng.uniform(0, 3, (400, kinds)).astype("f4")[:, np.arange(count) % kinds]
    design = DesignMatrix.from_pooled(images, pooled)
    targets = rng.normal(size=(1, count)).astype("f4")
    problem = Problem(images, "squared", 1, targets, 10 ** rng.uniform(-6, 0, count))
    prior = Prior(None, in_shards(rng.normal(0, 0.1, (400, 2)).repeat(20, axis=1)))
    head = DualFitter.on(design, problem, prior).fit(problem, 10.0**power, problem.blank_head(1))
    assert np.abs(design.scores(head)).max() < 2 * np.abs(targets).max()


@given(st.integers(1, 600), st.lists(st.integers(0, 9), min_size=1, max_size=3))
@settings(max_examples=10)
def test_weighted_grams_are_the_sums_of_the_blocks(count, blocks):
    rng = generator(count)
    values, weights = rng.normal(size=(sum(blocks), count)), rng.uniform(0, 2, (2, len(blocks)))
    expected = [values.T * own.repeat(blocks) @ values for own in weights]
    assert_allclose(weighted_grams(values.astype("f4"), blocks, weights, 2), expected, atol=1e-4)


@given(st.integers(2, 12))
@settings(max_examples=8)
def test_packed_grams_are_cut_and_weighed_as_whole_ones(count):
    rng = generator(count)
    grams = [each @ each.T / 5 for each in rng.normal(size=(3, count + 2, 5)).astype("f4")]
    kept, truth = np.sort(rng.permutation(count + 2)[:count]), rng.normal(size=(count, 2))
    halves, grams = among([packed(g) for g in grams], kept), [g[kept][:, kept] for g in grams]
    assert_array_equal([unpacked(each) for each in halves], grams)
    weights, parts = np.array([1 / 3, 1 / 3, 1 / 3, 0.1]), np.array([*grams, np.eye(count)])
    for _ in range(presets.EVIDENCE_ROUNDS):
        inverse = np.linalg.inv(np.tensordot(weights, parts, 1) + 1)
        duals = inverse @ (truth - truth.mean(axis=0))
        gains = np.tensordot(parts, duals @ duals.T) / np.tensordot(parts, inverse)
        weights *= gains ** (count / (count + presets.EVIDENCE_IMAGES))
        weights /= weights[:3].sum()
    assert_allclose(np.r_[weigh(truth.astype("f4"), halves, np.ones(3))], weights, rtol=1e-2)
