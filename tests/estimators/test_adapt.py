import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from seeds import generator
from synthetic import SMALL

from patchpool import DataError, PatchPoolClassifier, PatchPoolRegressor

pytestmark = pytest.mark.filterwarnings("ignore:After adapting")


def parts(good, scratched, seed, blur=0):
    """Textured squares, the last of which have a dark line. Returns images and labels."""
    rng, count = generator(seed), good + scratched
    images = 128 + gaussian_filter(rng.normal(0, 30, (count, 24, 24)), (0, 1, 1))
    for image in images[good:]:
        row, column = rng.integers(2, 14, 2)
        image[row, column : column + 8] -= rng.uniform(40, 70)
    images = gaussian_filter(images, (0, blur, blur)).clip(0, 255).astype(np.uint8)
    return images, np.repeat(["good", "scratched"], [good, scratched])


def recalls(classifier, blur):
    images, labels = parts(400, 400, seed=9, blur=blur)
    return (classifier.predict(images) == labels).reshape(2, -1).mean(axis=1)


@pytest.fixture(scope="module", params=["fast", "paper"])
def classifier(request):
    # With few features, how much blur costs the paper's model is a matter of luck.
    options = SMALL | (
        {"atoms": 40, "start_atoms": 48, "features": 320} if request.param == "paper" else {}
    )
    return PatchPoolClassifier(preset=request.param, **options).fit(*parts(150, 150, seed=0))


def test_wins_back_what_blur_lost(classifier):
    images, _ = parts(150, 150, seed=1, blur=0.7)
    adapted = classifier.adapt(images)
    assert recalls(classifier, 0.7).min() < 0.8 and recalls(adapted, 0.7).min() > 0.9
    assert adapted.novelty(images).mean() < classifier.novelty(images).mean()


@pytest.mark.parametrize("mix", [(150, 150), (450, 50)])
def test_unshifted_images_cost_nothing(classifier, mix):
    adapted = classifier.adapt(parts(*mix, seed=2)[0])
    assert (recalls(adapted, 0) >= recalls(classifier, 0) - 0.011).all()


@pytest.mark.parametrize("blur", [0, 0.7])
@pytest.mark.parametrize("mix", [(495, 5), (300, 0), (0, 300)])
def test_a_batch_of_nearly_one_class_is_refused(classifier, mix, blur):
    images, _ = parts(*mix, seed=3, blur=blur)
    assert recalls(classifier.adapt(images, same_mix=True), blur).min() < 0.8
    with pytest.raises(DataError, match="could normalise a class away"):
        classifier.adapt(images)


@pytest.mark.parametrize("blur", [0, 0.7])
def test_a_lopsided_batch_is_adapted_to_without_hiding_the_defects(classifier, blur):
    images, _ = parts(450, 50, seed=3, blur=blur)
    assert recalls(classifier.adapt(images), blur).min() > 0.9


def test_class_weights_do_not_change_the_mix_that_is_aimed_for():
    fitted = PatchPoolClassifier(**SMALL, class_weight="balanced").fit(*parts(340, 60, seed=0))
    adapted = fitted.adapt(parts(340, 60, seed=1)[0])
    old, new = fitted.model_.head.norm, adapted.model_.head.norm
    assert np.abs((new.moving_mean - old.moving_mean) / np.sqrt(old.moving_variance)).max() < 0.2


def test_too_few_images(classifier):
    with pytest.raises(DataError, match="at least 100 images"):
        classifier.adapt(parts(50, 49, seed=1)[0])


def test_a_regressor_needs_the_promise():
    images, labels = parts(100, 100, seed=0)
    targets, (blurred, _) = (labels == "good") * 1.0, parts(100, 100, seed=1, blur=0.7)
    fitted = PatchPoolRegressor(**SMALL).fit(images, targets)
    with pytest.raises(DataError, match="same_mix"):
        fitted.adapt(blurred)
    adapted = fitted.adapt(blurred, same_mix=True)
    assert adapted.score(blurred, targets) > fitted.score(blurred, targets) + 0.1
