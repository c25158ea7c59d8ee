"""`patchpool embed`."""

from contextlib import closing
from typing import Any

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag, switch
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_outputs
from patchpool.cli.terminal import show, tell
from patchpool.errors import OptionError
from patchpool.messages import counted
from patchpool.table_marks import check_table
from patchpool.training.options import SYMMETRY_NAMES


@click.command(cls=Sectioned)
@click.argument("paths", metavar="DATA...", nargs=-1, required=True)
@flags.output("FILE", "A .csv file, or a .npy file, whose rows' paths are listed beside it.")
@flag("--model", "MODEL", str, "Describe the images as this classifier or regressor sees them.")
@switch("--skip-unreadable", "Give no row to an image that cannot be used.")
@flag(
    "--symmetry",
    None,
    click.Choice(SYMMETRY_NAMES),
    "Changes that keep an image's numbers.  [default: right-angles]",
)
@flags.looking
@flags.input_range
@flags.finding
@flags.resources
def embed(
    paths: tuple[str, ...],
    output: str,
    model: str | None,
    skip_unreadable: bool,
    symmetry: str | None,
    looking: Values,
    input_range: flags.Range,
    finding: Values,
    resources: Values,
) -> None:
    """Describe each image by numbers, for clustering and search.

    DATA is an image, or a folder, archive, table or .npz file of images. It needs no labels.
    Each image gets a row of at most 256 numbers. Without --model, only the rows of one run can be
    compared. An image that cannot be read gets an empty row, and makes the exit status 1.
    """
    import numpy as np

    from patchpool.cli.embedding import EMBEDDINGS, embedding_writer, table_for
    from patchpool.datasets.reading import find_images
    from patchpool.evaluation.scoring import check_failures
    from patchpool.images.batches import map_pixels, refuse_unreadable
    from patchpool.model.storage import load_model
    from patchpool.training.embedding.of_model import embedding_of
    from patchpool.training.embedding.of_pile import embedding_for
    from patchpool.training.options import Options

    table, inputs = table_for(output), [*paths, finding.get("images")]
    check_outputs(dict.fromkeys([output, table]), [model, *inputs])
    check_table(table, EMBEDDINGS)
    looking |= {"symmetry": symmetry} if symmetry else {}
    if model is not None and looking:
        raise OptionError(f"`{next(iter(looking))}` does not go with `model`, which has its own")
    options, failures, done = Options(**looking), dict[int, str](), 0
    given = None if model is None else embedding_of(load_model(model))
    with session(resources) as executor:
        images = find_images(paths, **finding).in_range(input_range)
        embedding, names = given or embedding_for(images, options, executor), images.names
        size, columns = embedding.encoder.pixel_format, embedding.names
        runs: Any = map_pixels(
            embedding.embed, images, size, executor, "Embedding", training=not given
        )
        with closing(runs), embedding_writer(output, columns) as write:
            for values, failed, _ in runs:
                values[list(failed)] = np.nan
                kept = np.delete(np.arange(len(values)), list(failed) * skip_unreadable)
                write([names[done + at] for at in kept], values[kept])
                failures |= {done + at: why for at, why in failed.items()}
                done += len(values)
            check_failures(failures, done, skip_unreadable=True)
    rows = counted(done - len(failures) * skip_unreadable, "row")
    listed = f", and their paths to {table}" * (table != output)
    show(f"Wrote {rows} of {counted(len(columns), 'number')} to {output}{listed}.")
    if skip_unreadable:
        for why in failures.values():
            tell(f"Left out {why}")
    else:
        refuse_unreadable(failures, "Such rows are empty; `skip_unreadable=True` leaves them out")
