"""A comparison in words, for the terminal and the page alike."""

from patchpool.messages import counted, number_text, percent
from patchpool.tasks.task import Values

TITLES = {"fixed": "Fixed", "broken": "Broken", "changed": "Other changes"}
_VERDICTS = {
    "better": "The new model is better.",
    "worse": "The new model is worse.",
    "not shown": "Neither model is shown to be better.",
    "same": "The two models give the same answers on these images.",
    "unfair": "These images cannot show which is better: a model was trained on some of them.",
}


def _amount(figure: Values, value: float, sign: str = "+") -> str:
    """Spell a difference: in points if it is between shares, and never as zero if it is not."""
    if not figure["is_share"]:
        return sign * (value > 0) + number_text(value)
    return f"{100 * value:{sign * bool(value)}.{'1g' if abs(value) < 0.001 else '1f'}}"


def figure_cells(figure: Values) -> tuple[str, ...]:
    """Word a figure: its title, old and new values, difference, interval and verdict."""
    spelt, unit = (percent, " points") if figure["is_share"] else (number_text, "")
    interval = None if figure["verdict"] == "same" else figure["interval"]
    bounds = " to ".join(_amount(figure, each) for each in interval or ())
    values = (
        spelt(figure["old"]),
        spelt(figure["new"]),
        _amount(figure, figure["difference"]) + unit,
    )
    return figure["title"], *values, bounds or "–", figure["verdict"]


def conclusion(verdict: str, figures: list[Values]) -> str:
    """Say what is shown by the main figure, and by any other that says something else."""
    main, *others = figures
    sentences = [_VERDICTS[verdict]]
    if verdict in ("same", "unfair"):
        return sentences[0]
    _, _, _, difference, bounds, _ = figure_cells(main)
    if main["interval"] is None:
        sentences.append("There are too few independent images or groups for an interval.")
    else:
        sentences.append(
            f"The change in {_in_sentence(main)} is {difference} (95% interval {bounds})"
            + ", which may be chance" * (verdict == "not shown" and main["difference"] != 0)
            + "."
        )
    for other in (each for each in others if each["verdict"] not in (verdict, "not shown")):
        sentences.append(f"But by {_in_sentence(other)}, the new model is {other['verdict']}.")
    return " ".join(sentences)


def _in_sentence(figure: Values) -> str:
    title = figure["title"]
    return title if title.isupper() else title[0].lower() + title[1:]


def scope(values: Values) -> str:
    """Count the images that were compared, and those that were left out."""
    text = f"Compared on {counted(values['images'], 'image')}"
    if values["independent"] < values["images"]:
        text += f", which count as {values['independent']:,} once copies and groups are joined"
    left_out = [
        f"{values[name]:,} {why}"
        for name, why in (
            ("recognised", "that a model was trained on, with their copies"),
            ("skipped", "that a model cannot read"),
        )
        if values[name]
    ]
    return f"{text}." + f" Left out: {'; '.join(left_out)}." * bool(left_out)
