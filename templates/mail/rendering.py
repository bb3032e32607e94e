"""Lays a letter out as a subject, plain text and HTML that all say the same."""

from collections.abc import Callable
from dataclasses import dataclass

from retoma.rules.declines import subscriber_reason
from retoma.rules.language import language_of
from retoma.rules.letter import Letter, RenderedLetter
from retoma.rules.states import LinkKind, NotificationKind
from retoma.rules.wording import fill_body, fill_line, one_line
from templates.environment import render
from templates.formats import Formats, brand_name, card_expiry
from templates.mail.defaults import default_wording
from templates.translations import translations

Gettext = Callable[[str], str]
Values = dict[str, str | None]


@dataclass(frozen=True, slots=True)
class Button:
    url: str
    label: str
    lead: str
    expiry: str | None


def render_letter(letter: Letter) -> RenderedLetter:
    language = language_of(letter.locale)
    _ = translations("mail", language).gettext
    local = Formats(letter.locale, letter.zone)
    values = _placeholder_values(letter, local)
    ours = default_wording(letter.kind, language, letter.has_subscription)
    wording = letter.wording or ours
    subject = fill_line(wording.subject, values) or fill_line(ours.subject, values) or ""
    paragraphs = fill_body(wording.body, values) or fill_body(ours.body, values)
    content = {
        "subject": subject,
        "preview": " ".join(paragraphs[min(1, len(paragraphs) - 1)]),  # past the greeting
        "paragraphs": paragraphs,
        "branding": letter.branding,
        "facts": _facts(letter, values, _),
        "amount": values["amount"],
        "amount_label": _("Amount due"),
        "notice": _describe_status(letter, _),
        "button": _button(letter, local, _),
        "footer": _footer(letter, _),
    }
    return RenderedLetter(
        subject=subject,
        text=render("mail", "letter.txt", letter.locale, letter.zone, **content),
        html=render("mail", "letter.html", letter.locale, letter.zone, **content),
    )


def _placeholder_values(letter: Letter, local: Formats) -> Values:
    declined = letter.decline_code if letter.kind is not NotificationKind.CARD_NEEDED else None
    month, year = letter.card_exp_month, letter.card_exp_year
    return {
        "customer_name": letter.customer_name,
        "merchant_name": letter.branding.name,
        "description": letter.description,
        "amount": local.money(letter.amount) if letter.amount else None,
        "reason": subscriber_reason(declined, language_of(letter.locale)) if declined else None,
        "next_attempt_date": local.date(letter.next_attempt_at) if letter.next_attempt_at else None,
        "card_brand": brand_name(letter.card_brand) if letter.card_brand else None,
        "card_last4": letter.card_last4,
        "card_expiry": card_expiry(month, year) if month and year else None,
    }


def _describe_status(letter: Letter, _: Gettext) -> str | None:
    if letter.suspended or letter.kind is NotificationKind.SUSPENDED:
        return _("Your subscription is suspended until this is paid.")
    if letter.expired and letter.kind is not NotificationKind.CANCELED:
        return _("Your subscription has ended. Paying does not restart it.")
    return None


def _facts(letter: Letter, values: Values, _: Gettext) -> list[tuple[str, str]]:
    """They stay whatever the merchant writes."""
    facts = [(_("Description"), one_line(letter.description or ""))]
    if letter.kind is not NotificationKind.CARD_NEEDED:
        facts.append((_("Card"), fill_line("{card_brand} •••• {card_last4}", values) or ""))
    if letter.kind is NotificationKind.CARD_EXPIRING:
        facts.append((_("Valid until"), values["card_expiry"] or ""))
    return [(label, value) for label, value in facts if value]


def _button(letter: Letter, local: Formats, _: Gettext) -> Button | None:
    if not letter.link_url or letter.kind is NotificationKind.CANCELED:
        return None
    if letter.link_kind is LinkKind.HOSTED_INVOICE or (letter.expired and letter.amount):
        label, lead = _("Pay invoice"), _("You can pay now, with any card.")
    elif letter.kind is NotificationKind.CARD_NEEDED:
        label, lead = _("Add a card"), _("Add a card to pay now and keep your subscription.")
    elif letter.amount and letter.kind is not NotificationKind.CARD_EXPIRING:
        label, lead = _("Update card"), _("Update your card to pay now and keep your subscription.")
    else:
        label, lead = _("Update card"), _("Updating your card takes about a minute.")
    last_day = local.date(letter.link_expires_at) if letter.link_expires_at else None
    expiry = fill_line(_("This link is only for you, and expires on {date}."), {"date": last_day})
    return Button(letter.link_url, label, lead, expiry)


def _footer(letter: Letter, _: Gettext) -> list[str]:
    lines = (
        _("Questions? Reply to this email or write to {address}."),
        _("You are getting this email because you are a customer of {merchant_name}."),
        _("We will never ask you to send card details by email."),
    )
    values = {"address": letter.branding.reply_to, "merchant_name": letter.branding.name}
    return [filled for line in lines if (filled := fill_line(line, values))]
