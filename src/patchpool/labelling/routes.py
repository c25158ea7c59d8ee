"""The requests that the labelling page makes. Images go by number, so none can name a path."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from patchpool.labelling.editing import Done, Editor
from patchpool.labelling.server import CACHED, CLASS_ACTIONS, route, saver_routes
from patchpool.labelling.workspace import Workspace

_SIDES = (16, 2048)


def label_routes(workspace: Workspace) -> list[Route]:
    """List them."""

    def picture(given: dict[str, Any]) -> Response:
        side, heat = min(max(int(given.get("side", 256)), _SIDES[0]), _SIDES[1]), given.get("heat")
        caching = CACHED if heat is None else {}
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
        **{path: editing(getattr(Editor, name)) for path, name in CLASS_ACTIONS.items()},
    }
    return [
        route("image/{row:int}", picture, "GET"),
        *(route(path, work, "POST") for path, work in posts.items()),
        *saver_routes(workspace.saver),
    ]
