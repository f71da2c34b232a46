"""Who gets an answer, and what a browser may do with it."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler

# Any port will do, because a tunnel may end at another.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    # Bars get their lengths from attributes, which can load nothing under these rules.
    "style-src-attr 'unsafe-inline'",
    "img-src 'self'",
    "connect-src 'self'",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@web.middleware
async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A site can point its own name at this machine, but the browser then sends that name.
    if not _OUR_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPMisdirectedRequest(text="gpurefit ui answers only to 127.0.0.1 and localhost.\n")
    foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if foreign and request.headers.get("Sec-Fetch-Dest") != "document":
        raise web.HTTPForbidden(text="Other sites may link to this page, but not load it.\n")
    return await handler(request)


async def restrict(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
