"""Errors that a user can act on. The command line prints them without a traceback."""

from importlib import import_module
from types import ModuleType


class PatchPoolError(ValueError):
    """Base of every error that patchpool raises on purpose."""


class DataError(PatchPoolError):
    """The images, labels or files cannot be used as they are."""


class ModelFileError(DataError):
    """A model file is missing, damaged, foreign or newer than this release."""


class OptionError(PatchPoolError):
    """An option, or a combination of options, is impossible."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        # patchpool is not on PyPI, so asking pip for it by name could fetch anybody's package.
        raise PatchPoolError(
            f"{purpose} needs the '{extra}' extra. "
            f"In a checkout of patchpool, run: pip install '.[{extra}]'"
        ) from error
