"""Restricts the app to the page at the printed URL.

The token is the first path segment. A cookie would be sent to every other port of the same host.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
"""Any port is accepted, so that an SSH tunnel works. A fixed host name prevents DNS rebinding."""
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class AccessMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    def _find_violation(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _HOST_PATTERN.fullmatch(host):
            return f"The Host header must be {LOOPBACK_ADDRESS} or localhost."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "The Origin header must be that of the app."
        token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return "The access token is missing or has expired. Open the link that `crash-tf review` printed."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        violation = self._find_violation(scope)
        await (PlainTextResponse(violation, 403) if violation else self._app)(
            scope, receive, send_with_headers
        )
