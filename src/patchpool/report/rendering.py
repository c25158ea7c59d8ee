"""Filling the templates of pages."""

import re
from typing import Any

import jinja2
from markupsafe import Markup

from patchpool import __version__
from patchpool.messages import counted, number_text, percent
from patchpool.report.pictures import shortened

_BETWEEN_WORDS = re.compile(r"(?<=_)(?=[^\W\d_])|(?<=[a-z])(?=[A-Z][a-z])")


def _breakable(name: object) -> Markup:
    """Let a line break between the words of `late_blight` or `AnnualCrop`, and not within them."""
    return Markup("<wbr>").join(_BETWEEN_WORDS.split(str(name)))


def render(template: str, **values: Any) -> str:
    """Fill a template. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("patchpool.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "breakable": _breakable,
        "counted": counted,
        "shortened": shortened,
        "whole": "{:,}".format,
        "number": number_text,
    }
    return environment.get_template(template).render(version=__version__, **values)
