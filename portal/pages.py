"""Renders a page in the subscriber's language, under the merchant's name."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from portal.protection import CSRF_COOKIE, content_security_policy, csrf_key, random_key
from retoma.accounts.links import PORTAL_PATH, Link, link_token
from retoma.recovery.quotes import sum_lines
from retoma.recovery.statement import LinkState, Statement, read_statement
from retoma.rules.declines import subscriber_reason
from retoma.rules.language import language_of, spoken_locale
from retoma.services import Services
from templates.environment import render
from templates.privacy import PRIVATE_HEADERS


@dataclass(frozen=True, slots=True)
class Visit:
    """A request through a genuine link."""

    request: Request
    services: Services
    statement: Statement

    def path_of(self, link: Link) -> str:
        return f"{_portal_path(self.services)}/{link_token(self.services, link)}"

    def build_invoice_path(self, invoice_id: str) -> str:
        """The invoice's hosted page, with the same expiry as this link."""
        return self.path_of(replace(self.statement.link, target_id=invoice_id))

    async def reload_statement(self) -> Visit:
        """For a view that has waited for a charge or read a Pix code, either of which can change the statement."""
        statement = await read_statement(self.services, self.request.path_params["token"])
        return replace(self, statement=statement or self.statement)

    def redirect(self, suffix: str = "") -> Response:
        return RedirectResponse(self.path_of(self.statement.link) + suffix, 303)

    def page(
        self,
        name: str,
        status: int = 200,
        card_page_origins: Iterable[str] = (),
        script_connects_to: str | None = None,
        **context: Any,
    ) -> Response:
        statement, csrf, nonce = self.statement, csrf_key(self.request), random_key()
        organization, portal_path = statement.organization, _portal_path(self.services)
        html = render(
            "portal",
            f"{name}.html",
            statement.locale,
            organization.zone,
            statement=statement,
            branding=organization.branding,
            is_sandbox=organization.is_sandbox,
            portal_path=portal_path,
            link_path=self.path_of(statement.link),
            is_link_expired=statement.state is LinkState.EXPIRED,
            build_invoice_path=self.build_invoice_path,
            sum_lines=sum_lines,
            reason_for=partial(subscriber_reason, language=language_of(statement.locale)),
            masked_email=_masked(statement.customer.email),
            csrf=csrf,
            form_id=random_key(),
            nonce=nonce,
            **context,
        )
        policy = content_security_policy(
            nonce, card_page_origins, has_logo=bool(organization.logo_url), script_connects_to=script_connects_to
        )
        response = HTMLResponse(html, status, {"Content-Security-Policy": policy})
        is_https = self.services.base_url.startswith("https:")
        response.set_cookie(CSRF_COOKIE, csrf, path=portal_path, secure=is_https, httponly=True, samesite="lax")
        return response


def anonymous_page(request: Request, name: str, status: int) -> Response:
    """With no link to go by there is no merchant, and the language is the browser's."""
    wanted = request.headers.get("Accept-Language", "")[:100].split(",")
    locale = spoken_locale(*(tag.strip()[:2].lower() for tag in wanted))
    nonce, portal_path = random_key(), _portal_path(request.app.state.services)
    html = render(
        "portal", f"{name}.html", locale, ZoneInfo("UTC"), branding=None, portal_path=portal_path, nonce=nonce
    )
    policy = content_security_policy(nonce, (), has_logo=False)
    return HTMLResponse(html, status, PRIVATE_HEADERS | {"Content-Security-Policy": policy})


def _portal_path(services: Services) -> str:
    return urlsplit(services.base_url).path + PORTAL_PATH


def _masked(address: str) -> str:
    name, _, domain = address.rpartition("@")
    return f"{name[:1]}•••@{domain}"
