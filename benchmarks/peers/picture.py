"""The picture of accuracy against speed."""

from pathlib import Path

from matplotlib.figure import Figure

OURS, PEERS = "#d9642a", "#4a6f8f"


def draw(points: dict[str, tuple[float, float]], path: Path) -> None:
    """Plot each method's images a second and its accuracy. The first is ours."""
    figure = Figure(figsize=(6.4, 3.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    for at, (name, (rate, accuracy)) in enumerate(points.items()):
        colour = PEERS if at else OURS
        axes.plot(rate, accuracy, "o", color=colour, markersize=9)
        text = f"{name}\n{accuracy:.1f}%, {rate:,.0f} a second"
        axes.annotate(
            text,
            (rate, accuracy),
            (0, -10),
            textcoords="offset points",
            ha="center",
            va="top",
            color=colour,
        )
    axes.set(xscale="log", xlabel="Images a second, on two cores", ylabel="Mean test accuracy, %")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.22, 0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Software": None})
