"""A watched page, and a stand-in for a tab that drives the labelling page's workspace directly."""

import json
import urllib.error
import urllib.request

from image_files import save
from seeds import shifted
from synthetic import stripes

from patchpool.labelling.editing import Editor
from patchpool.labelling.source import open_source
from patchpool.labelling.workspace import Workspace
from patchpool.shards import open_executor
from patchpool.training.options import Options

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(link, path, body=None, **headers):
    """Give a server's answer, or the status of its refusal."""
    content = None if body is None else json.dumps(body).encode()
    try:
        with OPENER.open(urllib.request.Request(link + path, content, headers)) as response:
            return json.loads(response.read())
    except urllib.error.HTTPError as error:
        return error.code


def watched_page(context, link, faults):
    """Open a link, and note any error, alert, or request that goes elsewhere."""
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda sent: sent.url.startswith(link) or faults.append(sent))
    page.goto(link)
    return page


def lay(folder, paths, noise=50, classes=3, side=16):
    """Save an image at each path. The class of the nth is n modulo `classes`."""
    paths = list(paths)
    images = stripes(len(paths) // classes + 1, classes, (side, side, 3), noise=noise)[0]
    for path, image in zip(paths, images, strict=False):
        save(folder / path, image)
    return folder


def opened(data, labels=None, *, encode=False, afresh=False, output=None, **reading):
    source = open_source(str(data), labels and str(labels), reading, afresh)
    output = str(output or data.parent / "model.safetensors")
    workspace = Workspace(source, output, Options(preset="fast", seed=shifted()), None, {})
    if encode:
        with open_executor() as executor:
            workspace.encode(executor)
    return workspace


class Tab:
    """Images are named by the ends of their paths."""

    def __init__(self, data, labels=None, **options):
        self.workspace = opened(data, labels, **options)
        self.names = self.workspace.pile.images.names

    def row(self, path):
        (row,) = (at for at, name in enumerate(self.names) if f"/{name}".endswith(f"/{path}"))
        return row

    def state(self):
        return self.workspace.state(list(range(len(self.names))))

    def labels(self):
        """Map the name of each labelled image to its label."""
        images = self.state()["images"]
        return {self.names[each["id"]]: each["label"] for each in images if each["label"]}

    def classes(self):
        return [each["name"] for each in self.state()["classes"]]

    def edit(self, method, *values):
        return self.workspace.edit(lambda editor: getattr(Editor, method)(editor, *values))

    def view(self, name, **more):
        sections = self.workspace.view(name, **more)["sections"]
        return [item for section in sections for item in section["items"]]

    def answer(self, items, label_of):
        """Label the items of a view as the page does, adding any class that is new."""
        for name in sorted(set(map(label_of, items)) - {"", *self.classes()}):
            self.edit("add_class", name)
        changes = [each | {"was": each["label"], "label": label_of(each)} for each in items]
        keys = ("id", "was", "label", "proposal", "drawn")
        return self.workspace.mark([{k: own[k] for k in keys if k in own} for own in changes])

    def give(self, path, label):
        return self.answer(self.workspace.state([self.row(path)])["images"], lambda _: label)

    def save(self):
        self.workspace.saver.start()
        self.workspace.saver.job.thread.join()
        return self.workspace.saver.job.status
