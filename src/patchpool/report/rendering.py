"""Filling the templates of pages."""

from typing import Any

import jinja2

from patchpool import __version__
from patchpool.messages import counted, number_text, percent
from patchpool.report.pictures import shortened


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
        "counted": counted,
        "shortened": shortened,
        "whole": "{:,}".format,
        "number": number_text,
    }
    return environment.get_template(template).render(version=__version__, **values)
