"""Pictures and pages that show why a model answers as it does."""

from patchpool.report.figure import save_explanation
from patchpool.report.page import write_report

__all__ = ["save_explanation", "write_report"]
