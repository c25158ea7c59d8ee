"""What draws itself in a notebook. Drawing is slow to import, so it waits until it is needed."""

from dataclasses import dataclass, field, fields
from html import escape
from typing import Any

from patchpool.images import Images, PixelFormat
from patchpool.model.explanation import Explanation
from patchpool.model.model import Model
from patchpool.tasks.anomalies.findings import Finding


def framed(page: str) -> str:
    """Wrap a whole page, so that its styles stay out of the notebook's."""
    style = "width:100%;height:640px;border:0"
    return f'<iframe sandbox title="Report" style="{style}" srcdoc="{escape(page)}"></iframe>'


def _values(whole: Any) -> dict[str, Any]:
    return {each.name: getattr(whole, each.name) for each in fields(whole)}


@dataclass(frozen=True, eq=False, repr=False)
class DrawnExplanation(Explanation):
    """An explanation that keeps its image, so as to draw itself."""

    model: Model
    image: Images

    @classmethod
    def of(cls, found: Explanation, model: Model, image: Images) -> "DrawnExplanation":
        return cls(**_values(found), model=model, image=image)

    def _repr_png_(self) -> bytes:
        from patchpool.report.figure import draw_explanation

        return draw_explanation(self.model, self.image, self)


@dataclass(frozen=True, eq=False)
class DrawnFinding(Finding):
    """The same for a detector's finding."""

    pixel_format: PixelFormat = field(repr=False)
    image: Images = field(repr=False)

    @classmethod
    def of(cls, found: Finding, pixel_format: PixelFormat, image: Images) -> "DrawnFinding":
        return cls(**_values(found), pixel_format=pixel_format, image=image)

    def _repr_png_(self) -> bytes:
        from patchpool.report.flaw_picture import draw_finding

        return draw_finding(self.pixel_format, self.image, self)
