"""Learning a segmenter's atoms, and its head, from crops."""

from dataclasses import replace
from functools import partial

import numpy as np

from patchpool import progress
from patchpool.features.pyramid import PyramidEncoder
from patchpool.features.winograd import PATCH
from patchpool.images import PixelFormat
from patchpool.model.network_head import NetworkHead
from patchpool.network.layers import Convolution, Maps, parameter_shapes, unbordered
from patchpool.segmentation import settings
from patchpool.segmentation.architecture import SCORES, plan_layers
from patchpool.segmentation.crops import Crops
from patchpool.segmentation.examples import class_counts
from patchpool.segmentation.kernels import cross_entropy_slopes
from patchpool.stored import Arrays
from patchpool.threads import run_in_threads
from patchpool.training.atoms.dictionary import sample_patches
from patchpool.training.atoms.learning import BankPlan, DictionaryPlan
from patchpool.training.network.descent import Descent, Schedule, initial, input_norm
from patchpool.training.network.gradients import backward, reversed_filters

_SAMPLED_CROPS, _PATCHES = 256, 6000
_FIRST_SCORES = 0.1  # The last layer starts small, so that the first steps are not wasted on it.


def count_steps(preset: str, labelled: int) -> int:
    """Decide how long to learn from so many labelled pixels."""
    wanted = max(int(settings.STEPS_A_ROOT * labelled**0.5), settings.FEWEST_STEPS)
    return min(wanted, settings.STEPS[preset])


def learn_encoder(
    working: np.ndarray, size: PixelFormat, shrink: int, seed: int, threads: int
) -> PyramidEncoder:
    """Learn the atoms from some crops. The head sees raw pixels, so these see only patterns."""
    banks = tuple(BankPlan(count, True, level) for level, count in enumerate(settings.ATOMS))
    plan = DictionaryPlan(banks, "none", with_blocks=False, fewest_patches=_PATCHES)
    found = plan.learn(working, seed, threads)
    return PyramidEncoder(size, found.banks, settings.DEPTH, shrink, found.band_axes)


def _whitening(pixels: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """Give axes on which a level's patches of this `side` vary about equally."""
    inner = slice((PATCH - side) // 2, (PATCH + side) // 2)
    rows = sample_patches(pixels, _PATCHES, 2, rng)[:, inner, inner].reshape(_PATCHES, -1)
    variances, axes = np.linalg.eigh(rows.T.astype(float) @ rows / _PATCHES)
    floored = variances.clip(0) + settings.PATCH_FLOOR
    kept = max(np.mean(variances / floored), settings.PATCH_FLOOR)
    return (axes / np.sqrt(floored * kept)).astype(np.float32)


class Learner:
    """An encoder, and a head that is part of the way through its `steps`."""

    def __init__(
        self, crops: Crops, classes: int, shrink: int, steps: int, seed: int, threads: int
    ) -> None:
        self.seed, self.threads, rng = seed, threads, np.random.default_rng(seed)
        working, labels = crops.draw(_SAMPLED_CROPS, rng)
        with progress.task("Learning atoms", 1):
            self.encoder = learn_encoder(working, crops.size, shrink, seed, threads)
        layers, sample = plan_layers(self.encoder, classes), self.encoder.encode(working)
        norms, bases = dict[str, np.ndarray](), dict[str, np.ndarray]()
        for layer in layers:
            if isinstance(layer, Convolution) and (own := sample.get(layer.source)) is not None:
                scale, shift = norms[layer.source] = input_norm(own.reshape(-1, own.shape[3]))
                if layer.side > 1:
                    bases[f"{layer.name}.weights"] = _whitening(
                        own * scale + shift, layer.side, rng
                    )
        values = initial(parameter_shapes(layers, self.encoder.extents), rng)
        values[last := f"{SCORES}.weights"] *= _FIRST_SCORES
        hidden = {name for name in values if name.endswith(".weights")} - {last}
        self.descent = Descent(
            values, Schedule(steps, settings.RATE, settings.DECAY), hidden, bases
        )
        self._head = NetworkHead(layers, norms, {}, classes)
        self.weigh_classes(labels, classes)
        self._maps = [Maps() for _ in range(settings.GROUPS)]

    def weigh_classes(self, labels: np.ndarray, classes: int) -> None:
        """Set each class's weight in the loss, from the labels of some crops."""
        shares = (counts := class_counts(labels, classes) + 1) / counts.sum()
        weights = shares**-settings.WEIGHTING
        self._class_weights = (weights / (weights @ shares)).astype(np.float32)

    def learn(self, crops: Crops, until: int, advance: progress.Advance) -> NetworkHead:
        """Take the steps up to `until`. Give the mean of the last few heads, which is steadier."""
        count = min(
            int(settings.AVERAGED * self.descent.schedule.steps) + 1, until - self.descent.done
        )
        mean = {name: np.zeros_like(own) for name, own in self.descent.values.items()}
        while self.descent.done < until:
            self.descent.step(partial(self._gradient, crops))
            if self.descent.done > until - count:
                for name, own in self.descent.parameters.items():
                    mean[name] += own / count
            advance(1)
        return replace(self._head, parameters=mean)

    def _gradient(self, crops: Crops, parameters: Arrays, step: int) -> Arrays:
        head = replace(self._head, parameters=parameters)
        filters = reversed_filters(head.layers, parameters)

        def of_group(group: int) -> tuple[Arrays, float]:
            rng = np.random.default_rng([self.seed, step, group])
            working, labels = crops.draw(settings.CROPS_A_GROUP, rng)
            # A thread's maps stay in its cache, so the last that were used are used next.
            scores = head.scores(self.encoder.encode(working), maps := self._maps.pop())
            slopes = maps.make("slopes", *unbordered(scores).shape)
            weight = cross_entropy_slopes(scores, labels, self._class_weights, slopes)
            gradient = {name: np.zeros(own.shape, np.float32) for name, own in parameters.items()}
            backward(head.layers, filters, maps, slopes, gradient)
            self._maps.append(maps)
            return gradient, weight

        gradients, weights = zip(
            *run_in_threads(of_group, range(settings.GROUPS), self.threads), strict=True
        )
        total, share = gradients[0], np.float32(1 / max(sum(weights), 1))
        for name, own in total.items():
            for other in gradients[1:]:
                own += other[name]
            own *= share
        return total
