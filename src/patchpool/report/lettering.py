"""Users' text, made fit to show."""

import unicodedata
from pathlib import PurePath

_LONGEST = 60
_UNSHOWABLE = ("Cc", "Cs", "Zl", "Zp")


def shortened(text: str, longest: int = _LONGEST) -> str:
    """Cut the middle from long text, and spell out control characters and undecodable bytes."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-(longest // 2 - 1) :]}"
    return "".join(
        spelt_out(each) if unicodedata.category(each) in _UNSHOWABLE else each for each in text
    )


def spelt_out(character: str) -> str:
    """Write a character as a Python escape."""
    return character.encode("unicode_escape").decode()


def image_name(name: str) -> str:
    """An image's folder and file. The rest of its path is nobody else's business."""
    return shortened("/".join(PurePath(name).parts[-2:]))
