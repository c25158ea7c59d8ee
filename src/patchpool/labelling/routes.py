"""The requests that the labelling page makes. Images go by number, so none can name a path."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from patchpool.labelling.editing import Done, Editor
from patchpool.labelling.server import route
from patchpool.labelling.workspace import Workspace

_SIDES = (16, 2048)


def label_routes(workspace: Workspace) -> list[Route]:
    """List the routes of one workspace."""

    def picture(given: dict[str, Any]) -> Response:
        side, heat = min(max(int(given.get("side", 256)), _SIDES[0]), _SIDES[1]), given.get("heat")
        caching = {"Cache-Control": "private, max-age=3600"} if heat is None else {}
        content = workspace.picture(given["row"], side, heat)
        return Response(content, headers=caching, media_type="image/jpeg")

    def editing(method: Callable[..., Done]) -> Callable[[Any], Any]:
        return lambda given: workspace.edit(partial(method, **given))

    posts = {
        "state": lambda given: workspace.state(given.get("ids", [])),
        "view": lambda given: workspace.view(**given),
        "mark": lambda given: workspace.mark(given["changes"]),
        "undo": editing(Editor.undo),
        "lost": editing(Editor.settle_lost),
        "class/add": editing(Editor.add_class),
        "class/rename": editing(Editor.rename_class),
        "class/merge": editing(Editor.merge_class),
        "class/remove": editing(Editor.remove_class),
        "class/order": editing(Editor.order_classes),
        "save": lambda _: workspace.save(),
        "cancel": lambda _: workspace.job.cancel() if workspace.job else None,
        "finish": lambda _: workspace.finished.set(),
    }
    return [
        route("image/{row:int}", picture, "GET"),
        *(route(path, work, "POST") for path, work in posts.items()),
    ]
