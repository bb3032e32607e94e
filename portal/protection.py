"""Keeps other sites out of the portal's forms, and their content out of its pages."""

import re
import secrets
from collections.abc import Iterable

from starlette.exceptions import HTTPException
from starlette.requests import Request

from retoma.recovery.card_replacement import MAX_OTHER_SUBSCRIPTIONS

MAX_FORM_BYTES = 4096
MAX_FORM_FIELDS = 20 + MAX_OTHER_SUBSCRIPTIONS
CSRF_COOKIE = "retoma_portal"

_RANDOM_KEY = re.compile(r"[0-9a-f]{32}")


def random_key() -> str:
    return secrets.token_hex(16)


def csrf_key(request: Request) -> str:
    """One for each browser, so that opening a second tab does not spoil the first one's form."""
    key = request.cookies.get(CSRF_COOKIE, "")
    return key if _RANDOM_KEY.fullmatch(key) else random_key()


async def read_form(request: Request) -> dict[str, str]:
    """The Origin header is no help here: without a referrer, browsers send it as `null`."""
    async with request.form(max_files=0, max_fields=MAX_FORM_FIELDS) as form:
        fields = {name: str(value) for name, value in form.items()}
    is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    sent = fields.get("csrf", "")
    if not (is_ours and _RANDOM_KEY.fullmatch(sent) and secrets.compare_digest(sent, csrf_key(request))):
        raise HTTPException(403)
    if not _RANDOM_KEY.fullmatch(fields.get("form_id", "")):
        raise HTTPException(400)
    return fields


def content_security_policy(
    nonce: str, card_page_origins: Iterable[str], *, has_logo: bool, script_connects_to: str | None = None
) -> str:
    """A script runs only on a page that says where it connects to.

    Browsers check a form's redirect against form-action too, and a logo's against img-src.
    """
    return "; ".join(
        (
            "default-src 'none'",
            f"style-src 'self' 'nonce-{nonce}'",
            *((f"script-src 'nonce-{nonce}'", f"connect-src {script_connects_to}") if script_connects_to else ()),
            "img-src 'self' https:" if has_logo else "img-src 'self'",
            " ".join(("form-action 'self'", *card_page_origins)),
            "base-uri 'none'",
            "frame-ancestors 'none'",
        )
    )
