"""Coordinates for the page's SVG charts."""

from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

# The plotting area, inside the template's 360×270 view box.
_ACROSS = (60.0, 340.0)
_UP = (224.0, 12.0)


@dataclass(frozen=True)
class Axis:
    """A titled scale from its first tick to its last. `style` formats the ticks."""

    title: str
    ticks: np.ndarray
    style: str

    @classmethod
    def over(cls, title: str, values: np.ndarray, style: str = ",.12g") -> "Axis":
        """Choose round ticks that span `values`."""
        low, high = float(np.min(values)), float(np.max(values))
        if low == high:
            low, high = min(0, low), max(0, high) or float(low == 0)
        locator = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], integer=style == ",.0f")
        return cls(title, np.asarray(locator.tick_values(low, high)) + 0.0, style)

    def place(self, values: np.ndarray, span: tuple[float, float]) -> list[float]:
        """Give the values' positions along `span`."""
        return np.interp(values, self.ticks[[0, -1]], span).round(1).tolist()

    def marks(self, span: tuple[float, float]) -> list[tuple[float, str]]:
        """Give each tick's position and label."""
        labels = [format(tick, self.style) for tick in self.ticks]
        return list(zip(self.place(self.ticks, span), labels, strict=True))


def chart(
    across: Axis,
    up: Axis,
    x: np.ndarray,
    y: np.ndarray,
    radii: np.ndarray | float = 3.0,
    *,
    joined: bool = False,
) -> dict[str, object]:
    """Describe dots for the template: `joined` by a line, or else beside the diagonal."""
    sizes = np.broadcast_to(radii, len(x)).round(1).tolist()
    return {
        "x_title": across.title,
        "y_title": up.title,
        "x_marks": across.marks(_ACROSS),
        "y_marks": up.marks(_UP),
        "dots": list(zip(across.place(x, _ACROSS), up.place(y, _UP), sizes, strict=True)),
        "joined": joined,
    }
