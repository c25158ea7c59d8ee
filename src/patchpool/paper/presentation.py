"""The results for people: Markdown tables, and Figure 3's picture."""

import io

from patchpool.paper.folder import Record

_HEADINGS = ("Features", "Atoms", "Starting atoms", "η", "Accuracy, %", "Paper, %", "Seconds")
_LINE_STYLES = ("-", "--", "-.")


def _caption(run: Record) -> str:
    text = (
        f"{run['training_images']:,} training images, {run['test_images']:,} test images, "
        f"seed {run['seed']}."
    )
    return text + " A quick run, far smaller than the paper's." * run["quick"]


def _table(first_heading: str, rows: list[Record]) -> str:
    lines = [(first_heading, *_HEADINGS), ("---", *["--:"] * len(_HEADINGS))]
    lines += [
        (
            row["pooling"],
            *(f"{row[name]:,}" for name in ("features", "atoms", "start_atoms")),
            "" if row["decay"] is None else f"{row['decay']:g}",
            f"{100 * row['accuracy']:.2f}",
            "" if row["paper_accuracy"] is None else f"{100 * row['paper_accuracy']:.2f}",
            f"{row['seconds']:.1f}",
        )
        for row in rows
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(results: Record) -> str:
    """Lay out Table 1 beside the paper's figures, then the controls and our rows."""
    paragraphs = [
        "# Table 1",
        f"{_caption(results)} Each accuracy is that of the saved, pruned model. "
        "The paper's figures are for the whole of CIFAR-10.",
        _table("Pooling", results["table1"]),
        "The paper prints 4,800 features for the pyramid; 1 + 4 + 16 regions of 200 atoms make "
        "4,200. Seconds cover training and scoring. Rows that start from the same atoms share "
        "one encoding, which the first of them pays for.",
        "## Without pruning",
        "The decay rows again, with every starting atom kept in the triangle code's mean.",
        _table("Pooling", results["unpruned"]),
        "## Controls",
        "Other ways to spend the last row's atoms and features, with the same code and head.",
        _table("Selection", results["controls"]),
        "## Our method within the same budgets",
        "The default preset, capped at the atoms and features of the two decay rows.",
        _table("Method", results["ours"]),
    ]
    return "\n\n".join(paragraphs) + "\n"


def picture(results: Record) -> bytes:
    """Draw accuracy and atoms in use against features selected, as a PNG."""
    from matplotlib.figure import Figure  # Slow to import, and the table never needs it.

    figure = Figure(figsize=(10, 4), layout="constrained")
    accuracy, atoms = figure.subplots(1, 2, sharex=True)
    for curve, style in zip(results["figure3"], _LINE_STYLES, strict=True):
        percent = [100 * each for each in curve["accuracy"]]
        for panel, values in ((accuracy, percent), (atoms, curve["atoms"])):
            panel.plot(curve["features"], values, style, label=f"η = {curve['decay']:g}")
    # The first few rounds are so poor that showing them would hide the gaps between the curves.
    later = [
        100 * each
        for curve in results["figure3"]
        for count, each in zip(curve["features"], curve["accuracy"], strict=True)
        if count >= curve["features"][-1] / 20
    ]
    if later:
        accuracy.set_ylim(min(later) - 1, max(later) + 1)
    for panel, label in ((accuracy, "Test accuracy, %"), (atoms, "Atoms in use")):
        panel.set(xlabel="Features selected", ylabel=label)
        panel.grid(alpha=0.3)
    accuracy.legend(loc="lower right")
    start = results["figure3"][0]["start_atoms"]
    figure.suptitle(f"From {start:,} atoms, unpruned. {_caption(results)}", fontsize="medium")
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()
