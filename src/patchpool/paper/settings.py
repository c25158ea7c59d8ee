"""What the paper ran, and what it reports on CIFAR-10."""

from dataclasses import dataclass, replace

from patchpool.training.options import Options


@dataclass(frozen=True)
class Row:
    """One model to train. `name` names its files; `published` is the paper's accuracy."""

    name: str
    title: str
    options: Options
    published: float | None = None


# With no held-out images, every model learns from the whole training set, as the paper's do.
PAPER = Options(preset="paper", holdout=0)
_COMPACT = replace(PAPER, atoms=200)


def _learned(start_atoms: int, decay: float, features: int) -> Options:
    return replace(_COMPACT, start_atoms=start_atoms, decay=decay, features=features)


TABLE = (
    Row("grid-2", "2×2", replace(_COMPACT, pooling="grid", grid=2), 0.6573),
    Row("grid-4", "4×4", replace(_COMPACT, pooling="grid", grid=4), 0.7325),
    Row("pyramid", "Pyramid", replace(_COMPACT, pooling="pyramid"), 0.7401),
    Row("overcomplete", "Over-complete", replace(_COMPACT, pooling="overcomplete"), 0.7644),
    Row("learned", "Learned", _learned(200, 0, 6400), 0.7672),
    Row("decay-0.7", "Learned, decay", _learned(400, 0.7, 4408), 0.7695),
    Row("decay-0.8", "Learned, decay", _learned(800, 0.8, 5370), 0.7789),
)
CAPPED = Row("capped", "No decay, a plain cap on atoms", replace(TABLE[-1].options, decay=0))
RANDOM_ON_CHOSEN = Row("random-on-chosen", "Random regions, on the atoms decay chose", _COMPACT)
RANDOM = Row("random", "Random regions, with no atoms chosen", _COMPACT)
OURS = tuple(
    Row(
        f"auto-within-{row.name}",
        "Preset auto",
        Options(atoms=row.options.atoms, features=row.options.features, holdout=0),
        row.published,
    )
    for row in TABLE[-2:]
)
CURVES = tuple(replace(_learned(1600, decay, 7000), atoms=1600) for decay in (0, 0.3, 0.7))

QUICK_TRAINING_IMAGES = 500
QUICK_TEST_IMAGES = 250
_QUICK_DIVISOR = 20


def shrunk(options: Options) -> Options:
    """Cut the atoms and features for a quick run."""
    atoms, start_atoms, features = (
        count and count // _QUICK_DIVISOR
        for count in (options.atoms, options.start_atoms, options.features)
    )
    return replace(options, atoms=atoms, start_atoms=start_atoms, features=features)
