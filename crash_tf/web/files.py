"""Endpoints that serve files: those that the catalog lists, and those that the server has prepared."""

import mimetypes
from pathlib import Path
from urllib.parse import quote

from starlette.responses import FileResponse

from crash_tf.catalog.store import Catalog, NotFoundError
from crash_tf.web.routing import Context, Router
from crash_tf.web.state import ServerState

router = Router()


def find_media_file(catalog: Catalog, name: str | None) -> Path | None:
    """Returns None unless the catalog lists `name` and the file is inside the output directory."""
    if not name or not catalog.has_file(name):
        return None
    path = (catalog.directory / name).resolve()
    return path if path.is_relative_to(catalog.directory.resolve()) and path.is_file() else None


def get_media_url(name: str) -> str:
    return f"media/{quote(name)}"


def publish_temporary_file(server: ServerState, path: Path, download_name: str | None = None) -> str:
    """Returns the URL of a file in `server.temporary_path`."""
    server.temporary_files[path.name] = download_name
    return f"temporary/{path.name}"


@router.add_route("GET", "/media/{name:path}")
def get_media_file(context: Context, name: str) -> FileResponse:
    if not (path := find_media_file(context.catalog, name)):
        raise NotFoundError(f"the catalog has no file {name!r}")
    # A catalog from elsewhere must not be able to supply a page or a script.
    media_type = mimetypes.guess_file_type(path)[0] or ""
    is_media = media_type.startswith("video/") or media_type == "image/jpeg"
    return FileResponse(path, media_type=media_type if is_media else "application/octet-stream")


@router.add_route("GET", "/temporary/{name}")
def get_temporary_file(context: Context, name: str) -> FileResponse:
    server = context.server
    if name not in server.temporary_files or not (server.temporary_path / name).is_file():
        raise NotFoundError(f"there is no temporary file {name!r}")
    return FileResponse(server.temporary_path / name, filename=server.temporary_files[name])
