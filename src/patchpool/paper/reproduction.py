"""Reproducing the paper from end to end."""

from patchpool.datasets import Dataset
from patchpool.files import PathLike
from patchpool.paper.curves import run_curves
from patchpool.paper.folder import Folder, Record, as_json
from patchpool.paper.presentation import markdown, picture
from patchpool.paper.study import Study
from patchpool.paper.table import run_table
from patchpool.shards import Executor
from patchpool.training.options import check_choice

_OUTPUTS = {
    "table": ("table1.json", "controls.json", "table1.md"),
    "figure": ("figure3.json", "figure3.png"),
}


def reproduce(
    train: Dataset,
    test: Dataset,
    folder: PathLike,
    executor: Executor,
    *,
    only: str | None = None,
    quick: bool = False,
    seed: int = 0,
) -> Record:
    """Run Table 1 with its controls, and Figure 3, on any labelled images.

    Parameters
    ----------
    train, test
        Classes match by name. The test set only reports.
    folder
        Gets table1.json, controls.json, table1.md, figure3.json and figure3.png. Each finished
        row, with its model, and each curve is kept in its `runs` folder, so a second call with the
        same data and settings does only what is left.
    only
        "table" or "figure".
    quick
        Use a few hundred images, and a twentieth of the atoms and features.

    Returns
    -------
    dict
        Plain values: the lists "table1", "unpruned", "controls", "ours" and "figure3" as far as
        they were run, the paths of the "files" written, and the run's seed and counts of images.
    """
    check_choice("only", only, _OUTPUTS)
    names = [name for part, own in _OUTPUTS.items() if only in (None, part) for name in own]
    out = Folder(folder, names)
    study = Study.open(train, test, out, executor, quick, seed)
    run = study.description
    results = run | {"files": [str(out.path / name) for name in names]}
    if only != "figure":
        results |= run_table(study)
        extras = {name: results[name] for name in ("unpruned", "controls", "ours")}
        out.publish("table1.json", as_json(results["table1"]))
        out.publish("controls.json", as_json(run | extras))
        out.publish("table1.md", markdown(results).encode())
    if only != "table":
        results["figure3"] = run_curves(study)
        out.publish("figure3.json", as_json(run | {"curves": results["figure3"]}))
        out.publish("figure3.png", picture(results))
    return results
