"""A preset's budget, scaled to a set."""

from hypothesis import given
from hypothesis import strategies as st

from patchpool.features.geometry import SYMMETRIES
from patchpool.training.options import MIN_SIZE
from patchpool.training.presets import MANY_OUTPUTS, PRESETS, TINY_IMAGE

presets = st.sampled_from(list(PRESETS.values()))
images, outputs = st.integers(2, 10**6), st.integers(1, 10**5)
values = st.integers(MIN_SIZE**2, 4 * TINY_IMAGE)


@given(presets, images, values, outputs, st.booleans())
def test_no_budget_rounds_to_nothing(preset, images, values, outputs, turned):
    suited = preset.suited(images, values, outputs, turned)
    assert suited.atoms >= max(SYMMETRIES.values())
    assert min(suited.entries, suited.features, suited.prototype_axes) > 0


@given(presets, images, values, outputs)
def test_the_head_stops_growing_with_the_outputs(preset, images, values, outputs):
    features = preset.suited(images, values, outputs, False).features
    assert features * outputs <= preset.features * MANY_OUTPUTS


@given(presets, st.booleans())
def test_a_large_set_of_ordinary_images_gets_the_preset_itself(preset, turned):
    assert preset.suited(50_000, 32 * 32 * 3, 10, turned) == preset
