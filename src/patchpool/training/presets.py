"""The presets, and the constants that were tuned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """What a preset may spend."""

    responses: float  # For each image. This sets the speed of prediction.
    atoms: int
    features: int
    features_per_image: int
    cell_bytes: float  # For grafting. If the cells need more, the starting layout stands.
    largest_side: int
    search_images: int


BUDGETS = {
    "fast": Budget(0.5e6, 256, 4400, 8, 0, 64, 800),
    "auto": Budget(2.6e6, 1024, 16_000, 8, 2.5e9, 224, 1200),
    "accurate": Budget(10e6, 4096, 72_000, 24, 2.5e9, 256, 2000),
}
