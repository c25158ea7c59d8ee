"""The embedding that is learned from a pile of images, with no labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from patchpool.eigen import leading_axes
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import NO_FEATURES
from patchpool.images import Images, PixelFormat, resize_pixels
from patchpool.shards import Executor
from patchpool.training.atoms.learning import DictionaryPlan, affordable_atoms, mixed_banks
from patchpool.training.embedding.projection import Embedding, numbered, unit_length
from patchpool.training.embedding.sampling import read_sample, usual_format
from patchpool.training.options import Options
from patchpool.training.presets import PRESETS, Preset
from patchpool.training.selection.blocks import make_blocks, prior_weights
from patchpool.training.selection.panel import Sample
from patchpool.training.selection.ridge import mix, unpacked
from patchpool.training.sizes import first_size

# Chosen on the suite's training images, by replaying their labels and by clustering them.
_AXES, _WHITENING = 200, 0.5
_NEIGHBOURS, _IMAGES_A_NEIGHBOUR = 10, 10
_DIFFUSION_AXES, _DIFFUSION_STEPS = 24, 8
_WEAK_LINKS = 0.1  # Their weight, beside that of the links to an image's nearest neighbours.
_ISOLATION_WEIGHT, _LEAST_SPREAD = 0.45, 0.05
_TONE_SIDE, _TONE_QUANTILES, _TONE_BANDS = 16, 8, 3
_TONE_WEIGHT, _LEAST_TONE_SPREAD = 0.4, 5  # The latter is on a scale of 0–255.
_SAME = 0.9999


@dataclass(frozen=True, eq=False)
class PileEmbedding(Embedding):
    """The point on principal axes, the image's tones, and where it lies among the `references`.

    Those are a sample's points, and `tones` are that sample's. The image takes the mean place of
    its nearest references on their diffusion map, which brings together images that a chain of like
    images joins. Its distance from them sets apart those, such as damaged parts, that share only
    being unlike the rest.
    """

    references: np.ndarray
    tones: np.ndarray

    def nearest(self, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each point's nearest references, but for itself, and its cosine with each."""
        likeness = points @ self.references.T
        likeness[likeness > _SAME] = -1
        nearest = np.argpartition(-likeness, count)[:, :count]
        return nearest, np.take_along_axis(likeness, nearest, axis=1)

    @property
    def _neighbours(self) -> int:
        return min(_NEIGHBOURS, len(self.references) // _IMAGES_A_NEIGHBOUR)

    @cached_property
    def _graph(self) -> tuple[np.ndarray, float, float]:
        """The references' diffusion map, and the mean and spread of their isolation."""
        nearest, likeness = self.nearest(self.references, self._neighbours)
        # Without weak links, each clip of near copies would be an island with an axis to itself.
        links = np.square((self.references @ self.references.T).clip(0), dtype=float) + 1e-6
        links *= _WEAK_LINKS * self._neighbours / links.sum(axis=1, keepdims=True)
        links[np.arange(len(links))[:, None], nearest] += 1
        links += links.T
        roots = np.sqrt(links.sum(axis=1))
        # The walk's steady state, which is the same for all images, is taken out.
        walk = links / np.outer(roots, roots) - np.outer(roots, roots) / (roots @ roots)
        values, vectors = leading_axes(walk, _DIFFUSION_AXES)
        places, isolation = unit_length(vectors * values**_DIFFUSION_STEPS), _isolation(likeness)
        return places, float(isolation.mean()), max(float(isolation.std()), _LEAST_SPREAD)

    def _further(self, pixels: np.ndarray, pooled: np.ndarray, points: np.ndarray) -> np.ndarray:
        tones = _tones(pixels, self.encoder.pixel_format) - self.tones.mean(axis=0)
        spread = max(np.sqrt(self.tones.var(axis=0).mean()), _LEAST_TONE_SPREAD)
        tones *= _TONE_WEIGHT / (spread * np.sqrt(tones.shape[1]))
        if not self._neighbours:
            return tones
        places, usual, spread = self._graph
        nearest, likeness = self.nearest(points, self._neighbours)
        isolation = _ISOLATION_WEIGHT * (_isolation(likeness) - usual) / spread
        return np.c_[tones, unit_length(places[nearest].mean(axis=1)), isolation]

    def _further_names(self) -> list[str]:
        tones = numbered("tone", self.tones.shape[1])
        if not self._neighbours:
            return tones
        return [*tones, *numbered("neighbourhood", self._graph[0].shape[1]), "isolation"]


def _tones(pixels: np.ndarray, size: PixelFormat) -> np.ndarray:
    """Give quantiles of each band of a thumbnail. Many bands are averaged into a few."""
    small = size.to_working(resize_pixels(pixels, _TONE_SIDE, _TONE_SIDE))
    parts = np.array_split(small, min(size.bands, _TONE_BANDS), axis=3)
    levels = (np.arange(_TONE_QUANTILES) + 0.5) / _TONE_QUANTILES
    return np.hstack([np.quantile(part.mean(axis=3), levels, axis=(1, 2)).T for part in parts])


def _isolation(likeness: np.ndarray) -> np.ndarray:
    return np.sqrt(1 - likeness.mean(axis=1))


def learn_embedding(sample: Sample, symmetry: str, preset: Preset, seed: int) -> PileEmbedding:
    """Learn atoms and axes from a sample, whose images become the references."""
    banks = mixed_banks(affordable_atoms(preset, sample.size, symmetry), symmetry, sample.size)
    atoms = DictionaryPlan(banks, symmetry).learn(sample.some(), seed, sample.threads)
    extractor, blocks = make_blocks(sample, atoms, preset.entries)
    weights, count = prior_weights(blocks).astype(np.float32), len(sample.pixels)
    rank, gram = min(_AXES, count), unpacked(mix([block.gram for block in blocks], weights))
    values, vectors = eigh(gram, subset_by_index=(count - rank, count - 1))
    values = values[::-1].clip(0) + 1e-4 * values[-1] + 1e-12
    duals = (vectors[:, ::-1] * values ** (-(1 + _WHITENING) / 2)).astype(np.float32)
    axes, points = [], np.zeros((count, rank), np.float32)
    for block, weight in zip(blocks, weights, strict=True):
        own = weight * (block.values @ duals)
        points += block.values.T @ own
        axes.append((block.prior_scales * block.norm.affine()[0]).astype(np.float32)[:, None] * own)
    features = sum((block.features for block in blocks), NO_FEATURES)
    encoder = Encoder(sample.size, extractor, features)
    mean = np.concatenate([block.norm.moving_mean for block in blocks], dtype=np.float32)
    tones = _tones(sample.pixels[:], sample.size)
    return PileEmbedding(encoder, mean, np.vstack(axes), unit_length(points), tones)


def embedding_for(images: Images, options: Options, executor: Executor) -> PileEmbedding:
    """Learn from a random sample of a pile. Flips and turns are ignored, unless told otherwise."""
    order = np.random.default_rng(options.seed).permutation(len(images))
    native, symmetry = usual_format(images, order, options), options.symmetry or "right-angles"
    size = first_size(native, options, square=symmetry == "right-angles")
    sample = read_sample(images, order, native, size, executor).sample
    preset = PRESETS.get(options.preset, PRESETS["auto"])
    return learn_embedding(sample, symmetry, preset, options.seed)
