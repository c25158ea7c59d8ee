"""Patch features with no labels and no head."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from patchpool.errors import DataError
from patchpool.estimators.base import ImageEstimator
from patchpool.features.bank import TriangleBank
from patchpool.features.encoder import Encoder
from patchpool.features.winograd import PATCH
from patchpool.images import Images, PixelFormat, survey
from patchpool.images.batches import load_all, measure_all
from patchpool.shards import open_executor
from patchpool.training import presets
from patchpool.training.options import MAX_SIZE, Options, check_choice
from patchpool.training.search.recipes import lay_out, paper_recipe
from patchpool.training.sizes import first_size, squared_up

_SAMPLE_IMAGES = (8, 2000)
_SAMPLE_VALUES = 2**24


@dataclass(eq=False, repr=False)
class PatchEncoder(TransformerMixin, ImageEstimator):
    """Turn images into max-pooled triangle codes of 5×5 patches.

    Column `k·len(regions_) + r` is atom k over region r. With the default grid, that is
    `16·k + 4·row + column`.

    Parameters
    ----------
    atoms : int
        Filters. With a symmetry, each orbit of 2 or 8 gives one set of columns.
    pooling : {"grid", "pyramid", "overcomplete"}
        The cells, a pyramid of squares, or every rectangle of cells.
    grid : int
        Cells along each side.
    size : int, optional
        The longer side to resize to. By default, images keep the training set's median size.
    symmetry : {"none", "mirror", "right-angles"}
        The transformations of an image that leave its features unchanged.
    bands, input_range, random_state, n_jobs, scheduler
        As for `PatchPoolClassifier`.

    Attributes
    ----------
    atoms_ : ndarray of shape (orbits, 5, 5, bands)
    whitening_ : ndarray of shape (25·bands, 25·bands)
        A patch x, flattened from (5, 5, bands), lies at the distance
        `‖(x − mean(x)) / sqrt(var(x) + 10) @ whitening_ − atoms_[k].ravel()‖` from atom k.
        The atoms include the whitened mean patch, so it is not subtracted.
    regions_ : ndarray of shape (regions, 4)
        Top, left, bottom and right, in cells, with the ends excluded.
    pixel_format_ : PixelFormat
        The size, and the scaling that brings pixels to about 0 to 255.
    n_features_ : int
        Columns of the output.
    """

    atoms: int = 200
    _: KW_ONLY
    pooling: str = "grid"
    grid: int = 4
    size: int | None = None
    symmetry: str = "none"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the atoms from at most 2,000 of the images. `y` is ignored."""
        check_choice("pooling", self.pooling or "", ("grid", "pyramid", "overcomplete"))
        options = Options(
            preset="paper",
            atoms=self.atoms,
            pooling=self.pooling,
            grid=self.grid,
            size=self.size,
            symmetry=self.symmetry,
            seed=self._seed(),
        )
        recipe, images = paper_recipe(options), self._images(X)
        size = _size_for(survey(images, bands=self.bands), options)
        count = np.clip(_SAMPLE_VALUES // (size.area * size.bands), *_SAMPLE_IMAGES)
        rng = np.random.default_rng(options.seed)
        sample = images.take(np.sort(rng.choice(len(images), min(count, len(images)), False)))
        pixels = size.to_working(load_all(sample, size, training=True))
        plan = replace(recipe.dictionary, floors=presets.FLOORS, reduces_bands=False)
        with open_executor(threads=self.n_jobs) as executor:
            extractor = plan.learn(pixels, options.seed, executor.threads)
        features, (bank,) = lay_out(recipe.layout, extractor), extractor.banks
        assert isinstance(bank, TriangleBank)
        self._encoder = Encoder(size, extractor, features)
        self.atoms_, self.whitening_ = bank.atoms, bank.whitening
        self.regions_ = features.boxes[features.sources == 0]
        self.pixel_format_, self.n_features_ = size, len(features)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encode images, a few at a time, into float32 features (N, n_features_)."""
        if not hasattr(self, "atoms_"):  # scikit-learn's check is too slow for every frame.
            check_is_fitted(self)
        return self._encode(self._images(X), training=False)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Learn the atoms, then encode the same images. `y` is ignored."""
        images = self._images(X)
        return self.fit(images)._encode(images, training=True)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns, as in "atom7_rows0-1_columns2-4". `input_features` is ignored."""
        check_is_fitted(self)
        names = [
            f"atom{atom}_rows{top}-{bottom}_columns{left}-{right}"
            for atom in range(len(self.atoms_))
            for top, left, bottom, right in self.regions_.tolist()
        ]
        return np.array(names, object)

    def _encode(self, images: Images, training: bool) -> np.ndarray:
        with open_executor(threads=self.n_jobs, scheduler=self.scheduler) as executor:
            size = self.pixel_format_
            return measure_all(self._encoder, images, size, executor, "Encoding", training=training)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _size_for(native: PixelFormat, options: Options) -> PixelFormat:
    if options.size is not None:
        return first_size(native, options)
    if min(native.height, native.width) < PATCH or native.area > MAX_SIZE**2:
        raise DataError(
            f"Images of {native.width}×{native.height} pixels cannot be encoded at their own "
            f"size, which may be from {PATCH}×{PATCH} to {MAX_SIZE}×{MAX_SIZE}: pass size"
        )
    return squared_up(native) if options.symmetry == "right-angles" else native
