"""Opening a link only reads. Every change is a POST, answered with a redirect."""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from portal.card_form import read_card_form
from portal.pages import Visit, anonymous_page
from portal.payer_form import read_payer_form
from portal.protection import read_form
from retoma.accounts.links import link_url
from retoma.gateways.abilities import TokenizingGateway
from retoma.gateways.sandbox import SANDBOX
from retoma.recovery.card_swap import (
    Submission,
    collect_card_from_page,
    find_last_setup,
    open_card_page,
    save_card,
    save_tokenized_card,
    setup_id_for,
)
from retoma.recovery.new_links import NewLinkResult, send_new_link
from retoma.recovery.pix_offers import find_open_code, is_pix_offered
from retoma.recovery.receipts import Result, find_next_form_id, read_receipt
from retoma.recovery.statement import LinkState, read_statement
from retoma.rules.payers import STATES
from retoma.rules.refusal import ErrorCode, Refusal
from retoma.rules.states import LinkKind

logger = logging.getLogger(__name__)


def through_link(view: Callable[[Visit], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        services = request.app.state.services
        if (statement := await read_statement(services, request.path_params["token"])) is None:
            raise HTTPException(404)
        visit = Visit(request, services, statement)
        try:
            return await view(visit)
        except HTTPException as error:
            return visit.page("results/form_refused", error.status_code)
        except Refusal as refusal:
            if refusal.code is ErrorCode.RATE_LIMITED:
                return visit.page("results/too_many_attempts", 429)
            logger.warning("A subscriber of %s could not give a card: %s", statement.organization.id, refusal.message)
            return visit.page("results/unavailable", 503)

    endpoint.__name__ = view.__name__
    return endpoint


@through_link
async def open_link(visit: Visit) -> Response:
    statement = visit.statement
    if statement.state is LinkState.EXPIRED:
        return await _render_expired_page(visit)
    if statement.state is not LinkState.OPEN:
        return visit.page(f"links/{statement.state.name.lower()}")
    if statement.is_processing and statement.link.kind is LinkKind.HOSTED_INVOICE:
        return visit.page("results/processing", script_connects_to="'self'")
    return await _payment_page(visit)


@through_link
async def submit_card(visit: Visit) -> Response:
    services, statement, form = visit.services, visit.statement, await read_form(visit.request)
    today = services.now(statement.organization).astimezone(statement.organization.zone).date()
    card = read_card_form(form, statement.customer.id, today)
    # The Back button restores a form with its `form_id`, so the card is part of a submission's identity.
    if token := form.get("token") or card.token:
        form_id = f"{form['form_id']} {token}"
    else:
        form_id = await find_next_form_id(services, statement, form["form_id"])
    setup_id = setup_id_for(services, statement.link, form_id)
    earlier = await read_receipt(services, statement, setup_id)
    if earlier and earlier.result is not Result.NOT_FINISHED:
        return visit.redirect(f"/result/{setup_id}")
    if statement.state is not LinkState.OPEN:
        return visit.redirect()
    if form.get("quote") != statement.quote.key:
        return await _payment_page(visit, 409, form, has_changed=True)
    keeps_card = statement.may_keep_card and "keep_card" in form
    submission = Submission(form_id, statement.invoice and statement.invoice.id, keeps_card, form.keys())
    if _tokens_url(visit):
        return await _submit_token(visit, submission, form)
    if _card_page_origins(visit):
        url = link_url(services, statement.link)
        return RedirectResponse(
            await open_card_page(services, statement, submission, f"{url}/return/{setup_id}", url), 303
        )
    if card.token is None:
        return await _payment_page(visit, 422, form, card.wrong_fields)
    await save_card(services, statement, submission, card.token)
    return visit.redirect(f"/result/{setup_id}")


@through_link
async def return_from_gateway(visit: Visit) -> Response:
    """Finishes what the subscriber confirmed on the gateway's page, unless its webhook already has."""
    setup_id = visit.request.path_params["setup_id"]
    if await read_receipt(visit.services, visit.statement, setup_id) is None:
        return visit.redirect()
    if visit.request.method == "GET":
        try:
            await collect_card_from_page(visit.services, visit.statement.organization, setup_id)
        except Refusal as refusal:  # the webhook may yet charge the card, so the page must not promise otherwise
            logger.warning("Could not read card setup %s at the gateway: %s", setup_id, refusal.message)
    return visit.redirect(f"/result/{setup_id}")


@through_link
async def show_result(visit: Visit) -> Response:
    setup_id = visit.request.path_params["setup_id"]
    if (receipt := await read_receipt(visit.services, visit.statement, setup_id)) is None:
        return visit.redirect()
    visit = await visit.reload_statement()
    if visit.statement.state is LinkState.EXPIRED:
        return await _render_expired_page(visit, receipt.result)
    if receipt.result is Result.CHANGED:
        is_open = visit.statement.state is LinkState.OPEN
        return await _payment_page(visit, has_changed=True) if is_open else visit.redirect()
    name = f"results/{receipt.result.name.lower()}"
    return visit.page(name, script_connects_to="'self'", receipt=receipt, setup_id=setup_id)


@through_link
async def ask_for_new_link(visit: Visit) -> Response:
    await read_form(visit.request)
    if visit.statement.state is not LinkState.EXPIRED:
        return visit.redirect()
    return visit.redirect(f"/new-link?{await send_new_link(visit.services, visit.statement)}")


@through_link
async def show_new_link(visit: Visit) -> Response:
    result = next((result for result in NewLinkResult if result in visit.request.query_params), None)
    if visit.statement.state is not LinkState.EXPIRED or result is None:
        return visit.redirect()
    return visit.page(f"links/{result}")


async def show_bad_request(request: Request, error: Exception) -> Response:
    return anonymous_page(request, "links/invalid", error.status_code if isinstance(error, HTTPException) else 400)


async def show_fault(request: Request, error: Exception) -> Response:
    return anonymous_page(request, "results/fault", 500)


async def _submit_token(visit: Visit, submission: Submission, form: Mapping[str, str]) -> Response:
    payer, token = read_payer_form(form, with_address=True), form.get("token")
    if payer.wrong_fields or not token:
        return await _payment_page(visit, 422, form, payer.wrong_fields or ["token"])
    try:
        setup = await save_tokenized_card(visit.services, visit.statement, submission, token, payer.details)
    except Refusal as refusal:
        if refusal.code is not ErrorCode.INVALID:
            raise
        return await _payment_page(visit, 422, form, [refusal.field or "token"])
    return visit.redirect(f"/result/{setup.id}")


def _tokens_url(visit: Visit) -> str | None:
    gateway = visit.statement.card_gateway(visit.services)
    return gateway.tokens_url if isinstance(gateway, TokenizingGateway) else None


def _card_page_origins(visit: Visit) -> tuple[str, ...]:
    """Empty only for the sandbox: no other gateway's cards may be typed into a form that posts to Retoma."""
    gateway = visit.statement.card_gateway(visit.services)
    if not (origins := gateway.card_page_origins()) and gateway.name != SANDBOX:
        raise Refusal(ErrorCode.GATEWAY_UNAVAILABLE, f"The gateway {gateway.name} has no hosted card page.")
    return origins


async def _render_expired_page(visit: Visit, result: Result | None = None) -> Response:
    """It may state a submission's `result`, but no amount and no card."""
    open_code = await find_open_code(visit.services, visit.statement)
    return visit.page("links/expired", 410, result=result and result.name, open_code=open_code)


async def _list_checked_fields(visit: Visit, form: Mapping[str, str] | None) -> Collection[str]:
    """The checkboxes as they were last submitted through this link, else their defaults."""
    statement = visit.statement
    if form is not None:
        return form.keys()
    if (setup := await find_last_setup(visit.services, statement)) and setup.other_subscription_ids is not None:
        keeps_card, subscription_ids = setup.keeps_card, setup.other_subscription_ids
    else:
        keeps_card = not statement.is_card_chargeable
        subscription_ids = [other.subscription.id for other in statement.other_subscriptions]
    return ["keep_card", *subscription_ids] if keeps_card else subscription_ids


async def _payment_page(
    visit: Visit,
    status: int = 200,
    form: Mapping[str, str] | None = None,
    wrong_fields: Sequence[str] = (),
    *,
    has_changed: bool = False,
) -> Response:
    tokens_url = _tokens_url(visit)
    origins = () if tokens_url else _card_page_origins(visit)
    return visit.page(
        "payment",
        status,
        origins,
        script_connects_to=tokens_url and tokens_url.partition("?")[0],
        tokens_url=tokens_url,
        typed=form or {},
        states=STATES,
        has_pix=is_pix_offered(visit.services, visit.statement) and not visit.statement.is_processing,
        has_card_form=not origins,
        wrong_fields=wrong_fields,
        has_changed=has_changed,
        checked_fields=await _list_checked_fields(visit, form),
        open_code=await find_open_code(visit.services, visit.statement),
    )
