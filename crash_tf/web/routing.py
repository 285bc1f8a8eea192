"""Turns typed, blocking functions into JSON endpoints."""

import inspect
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import av
import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from crash_tf.catalog.store import Catalog, NotFoundError
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.web.state import ServerState

MAX_BODY_BYTES = 1 << 17

type Handler = Callable[..., object]


@dataclass(frozen=True)
class Context:
    server: ServerState
    catalog: Catalog
    """A connection for this request."""


def _create_json_response(content: object, status_code: int = 200) -> Response:
    # Unlike JSONResponse, this escapes the surrogates in file names that are not UTF-8.
    return Response(json.dumps(content, allow_nan=False), status_code, media_type="application/json")


async def _read_parameters(request: Request) -> dict[str, Any]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise UsageError(f"the request body exceeds {MAX_BODY_BYTES} bytes")
    try:
        return {**request.query_params, **json.loads(body or "{}"), **request.path_params}
    except (RecursionError, TypeError, ValueError) as error:
        raise UsageError("the request body must be a JSON object") from error


def _create_parameter_type(handler: Handler) -> type[msgspec.Struct]:
    _, *parameters = inspect.signature(handler).parameters.values()
    fields: list[Any] = [
        (
            parameter.name,
            parameter.annotation,
            *([] if parameter.default is parameter.empty else [parameter.default]),
        )
        for parameter in parameters
    ]
    return msgspec.defstruct("Parameters", fields, forbid_unknown_fields=True)


class Router:
    def __init__(self) -> None:
        self.routes: list[Route] = []

    def add_route[H: Handler](self, method: str, path: str) -> Callable[[H], H]:
        """Registers `handler(context, **parameters)`, which runs in a worker thread.

        The path, query and JSON body parameters are validated against its annotations. It returns a Response
        or JSON content.
        """

        def register(handler: H) -> H:
            self.routes.append(Route(path, _create_endpoint(handler), methods=[method]))
            return handler

        return register


def _create_endpoint(handler: Handler) -> Callable[[Request], Any]:
    parameter_type = _create_parameter_type(handler)

    def call_handler(server: ServerState, parameters: dict[str, Any]) -> Response:
        arguments = msgspec.structs.asdict(msgspec.convert(parameters, parameter_type, strict=False))
        with Catalog(server.directory) as catalog:
            result = handler(Context(server, catalog), **arguments)
        return result if isinstance(result, Response) else _create_json_response(result)

    async def endpoint(request: Request) -> Response:
        try:
            return await run_in_threadpool(
                call_handler, request.app.state.server, await _read_parameters(request)
            )
        except NotFoundError as error:
            return _create_json_response({"error": str(error)}, 404)
        except (UsageError, UnicodeError, msgspec.ValidationError) as error:
            return _create_json_response({"error": str(error)}, 400)
        except (CrashTfError, OSError, av.FFmpegError) as error:
            return _create_json_response({"error": str(error)}, 409)
        except Exception as error:
            logging.exception("%s failed", handler.__name__)
            return _create_json_response({"error": f"internal error: {error!r}"}, 500)

    return endpoint
