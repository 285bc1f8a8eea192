"""Endpoints that select a directory, and start, watch and cancel a scan."""

import os
from dataclasses import asdict
from pathlib import Path

from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import UsageError
from crash_tf.core.formatting import escape_unprintable
from crash_tf.scoring.options import check_options
from crash_tf.video.naming import get_natural_sort_key
from crash_tf.web.routing import Context, Router
from crash_tf.web.serialization import Json

MAX_LISTED_DIRECTORIES = 1000
MAX_RECENT_PATHS = 4
_MOUNT_PATTERNS = ("Volumes/*", "media/*/*", "run/media/*/*")
"""Where macOS and Linux mount memory cards."""

router = Router()


def _parse_path(text: str) -> Path:
    """Accepts the quotes that "Copy as path" adds on Windows."""
    unquoted = text if os.path.exists(text) else text.strip().strip("\"'")  # noqa: PTH110 (Path("") exists)
    path = Path(os.path.expanduser(unquoted))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if not unquoted or not path.exists():
        raise UsageError(f"There is no file or directory {escape_unprintable(unquoted)!r}.")
    return path.absolute()


def _serialize_directory(path: Path) -> Json:
    return {"name": escape_unprintable(path.name or path), "path": str(path)}


def _list_shortcuts(catalog: Catalog) -> list[Path]:
    recent = dict.fromkeys(path for scan in reversed(catalog.list_scans()) for path in scan.paths)
    drives = [Path(name) for name in getattr(os, "listdrives", list)()]
    mounts = [path for pattern in _MOUNT_PATTERNS for path in Path("/").glob(pattern) if path.is_mount()]
    candidates = dict.fromkeys([*list(recent)[:MAX_RECENT_PATHS], *drives, *mounts, Path.home()])
    return [path for path in candidates if path.is_dir()]


@router.add_route("POST", "/api/directories")
def list_directories(context: Context, path: str) -> Json:
    """Lists the visible subdirectories of `path`, or of the home directory if it is empty."""
    directory = _parse_path(path) if path.strip() else Path.home()
    children = sorted(directory.glob("[!.$]*/"), key=lambda child: get_natural_sort_key(child.name))
    return {
        "parent": str(directory.parent) if directory.parent != directory else None,
        "directories": [_serialize_directory(child) for child in children[:MAX_LISTED_DIRECTORIES]],
        "shortcuts": [_serialize_directory(shortcut) for shortcut in _list_shortcuts(context.catalog)],
    }


@router.add_route("POST", "/api/scan")
def start_scan(context: Context, path: str, vehicle: str = "", setting: str = "default") -> None:
    check_options(None, setting, None)
    context.server.scan_runner.start(_parse_path(path), vehicle.strip() or None, setting)


@router.add_route("DELETE", "/api/scan")
def cancel_scan(context: Context) -> None:
    context.server.scan_runner.cancel()


@router.add_route("GET", "/api/activity")
def get_activity(context: Context) -> Json:
    server = context.server
    status = server.scan_runner.status
    return {"scan": status and asdict(status), "copy_count": server.copy_count, "problems": server.problems}
