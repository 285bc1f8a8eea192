"""Serves the review app on the loopback interface."""

import mimetypes
import os
import secrets
import socket
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.web import files, incidents, scans, timeline
from crash_tf.web.access import LOOPBACK_ADDRESS, AccessMiddleware
from crash_tf.web.state import ServerState

SHUTDOWN_TIMEOUT_SECONDS = 1
"""A paused video holds its connection open indefinitely."""


def _create_application(state: ServerState, token: str) -> Starlette:
    # On Windows, the registry may map these suffixes to text/plain, which browsers refuse.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    static_files = Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    routes = [route for module in (incidents, timeline, scans, files) for route in module.router.routes]
    application = Starlette(
        routes=[Mount(f"/{token}", routes=[*routes, static_files])],
        middleware=[Middleware(AccessMiddleware, token=token)],
    )
    application.state.server = state
    return application


def _create_listener(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UsageError(f"port must be from 0 to 65535, not {port}")
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise CrashTfError(f"cannot listen on port {port}: {cause}. Omit --port to use a free one") from error
    # Connections inherit it. Without it, each response body waits about 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@dataclass(frozen=True)
class ReviewServer:
    url: str
    _server: uvicorn.Server
    _listener: socket.socket

    def run(self) -> None:
        """Blocks until `stop`, or in the main thread until SIGINT or SIGTERM."""
        self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True


@contextmanager
def create_server(directory: Path, port: int = 0, model: str | None = None) -> Iterator[ReviewServer]:
    """The port is listening when the block starts. Pending writes are completed when it ends."""
    if not directory.is_dir():
        raise CrashTfError(
            f"{directory} is not a directory: give the --output_dir of a scan, or an empty one"
        )
    with _create_listener(port) as listener:
        Catalog(directory, create=not any(directory.glob("[!.]*"))).close()
        token = secrets.token_urlsafe(24)
        with closing(ServerState(directory.absolute(), model)) as state:
            configuration = uvicorn.Config(
                _create_application(state, token),
                log_config=None,
                log_level="critical",
                lifespan="off",
                ws="none",
                timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            )
            url = f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/{token}/"
            yield ReviewServer(url, uvicorn.Server(configuration), listener)


def review(
    output_dir: str | os.PathLike[str],
    *,
    port: int = 0,
    browser: bool = True,
    model: str | os.PathLike[str] | None = None,
    on_start: Callable[[str], None] = print,
) -> None:
    """Serves the review app for a scan's output directory, or an empty directory, until Ctrl-C.

    `port=0` selects a free port. `model` is for scans started in the app. `on_start` receives the URL.
    """
    with (
        create_server(Path(output_dir).expanduser(), port, os.fspath(model) if model else None) as server,
        suppress(KeyboardInterrupt),
    ):
        on_start(server.url)
        if browser:
            # On some systems, `open` blocks until the browser exits.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.run()
