"""Images to paint on, and a stand-in for a tab that drives the painting page's studio directly."""

import io
from functools import partial

import numpy as np
from image_files import save
from PIL import Image
from seeds import generator, shifted

from patchpool.painting.editing import Editor
from patchpool.painting.large import whole
from patchpool.painting.studio import Studio
from patchpool.shards import open_executor
from patchpool.training.options import SegmenterOptions

SIDE = 96
COLOURS = np.array([[60, 70, 160], [170, 90, 60], [70, 170, 80]])


def thirds(seed=0, side=SIDE):
    """Give an image whose thirds, from left to right, are three classes, and those classes."""
    truth = np.tile(np.arange(side) * 3 // side, (side, 1)).astype(np.uint8)
    noise = generator(seed).normal(0, 15, (side, side, 3))
    return (COLOURS[truth] + noise).clip(0, 255).astype(np.uint8), truth


def lay(folder, paths=("a.png", "b.png", "c.png")):
    for seed, path in enumerate(paths):
        save(folder / path, thirds(seed)[0])
    return folder


def down(third):
    """The points of a stroke down the middle of a third."""
    return [[y, SIDE * (third + 0.5) / 3] for y in (10, SIDE - 10)]


class Easel:
    """Its tutor works only when it is asked to, in the test's own thread."""

    def __init__(self, folder, *classes, **options):
        self.output = folder.parent / "model.safetensors"
        options = SegmenterOptions(preset="fast", seed=shifted(), **options)
        with open_executor(threads=1) as executor:
            self.studio = Studio(str(folder), str(self.output), options, executor)
        self.studio.tutor._patience = 600  # A busy machine must not change what is learned.
        for name in classes:
            self.edit("add_class", name)

    def edit(self, method, *values):
        return self.studio.edit(lambda editor: getattr(Editor, method)(editor, *values))

    def paint(self, name, points, row=0, width=5):
        stroke = partial(Editor.paint, row=row, points=points, width=width, name=name)
        return self.studio.edit(stroke, row)["step"]

    def labels(self, row=0):
        strokes = self.studio.editor.strokes(row)
        return strokes.read(whole(strokes.size))

    def state(self, row=0, box=(0, 0, 2**20, 2**20), level=0):
        return self.studio.state("tab", {"row": row, "box": box, "level": level})

    def names(self):
        return [each["name"] for each in self.state()["classes"]]

    def tile(self, layer, row=0, level=0, y=0, x=0, **look):
        return np.asarray(Image.open(io.BytesIO(self.studio.tile(layer, row, level, y, x, **look))))

    def settle(self, row=0, **view):
        """Let the tutor do all that it would, and give the classes in the first tile."""
        self.state(row, **view)
        while self.studio.tutor.work():
            pass
        return self.tile("classes", row)

    def save(self):
        self.studio.saver.start()
        self.studio.saver.job.thread.join()
        return self.studio.saver.status
