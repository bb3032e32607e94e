"""Says why something was refused, in the member's language. The core's own messages are English."""

from dashboard.labels import N_, Gettext, decline
from dashboard.show import Show
from retoma.rules.language import Language, language_of
from retoma.rules.refusal import ErrorCode, Refusal

_BY_CODE = {
    ErrorCode.NOT_FOUND: N_("There is nothing at this address. It may belong to another organization."),
    ErrorCode.FORBIDDEN: N_("Your role does not allow this. An admin can change it."),
    ErrorCode.INVOICE_NOT_OPEN: N_("The invoice has already been paid or voided."),
    ErrorCode.CHARGE_PENDING: N_("A charge is pending. Wait until the gateway says what became of it."),
    ErrorCode.CARD_BLOCKED: N_("That card is blocked (%(reason)s). Send the subscriber the link to give another."),
    ErrorCode.CARD_LIMIT: N_("The card’s network allows no more attempts until %(moment)s."),
    ErrorCode.NO_PAYMENT_METHOD: N_("There is no card to charge. Send the subscriber the link to give one."),
    ErrorCode.CONFIRMATION_REQUIRED: N_("This cannot be undone. Tick the box to confirm it."),
}
# English readers get the core's message instead of these, since it is more exact.
_BY_FIELD = {
    "email": N_("Give a valid email address that is not a member’s already."),
    "role": N_("That is the only admin. Make someone else an admin first."),
    "name": N_("Give a short name, on one line."),
    "color": N_("Write the color as #rrggbb, such as #0f766e."),
    "logo_url": N_("The logo must be an https:// address."),
    "reply_to": N_("Give a valid email address."),
    "locale": N_("Use a tag such as pt-BR, es-MX or en."),
    "subject": N_("Write one line of up to 150 characters, using only the placeholders listed."),
    "body": N_("Write up to 4,000 characters, using only the placeholders listed."),
    "date_order": N_("The dates could have the day or the month first. Say which."),
    "decimal": N_("An amount such as 1.234 could have decimals or thousands. Say which mark the file uses."),
    "amount_is": N_("A row has a quantity above 1. Say whether its amount is for one unit or the total."),
    "encoding": N_("The file is not text in that encoding. Excel on Windows writes cp1252."),
    "recovery_ids": N_("Tick at least one recovery."),
    "scopes": N_("Give the key at least one scope."),
    "to": N_("Give a valid date, later than the start."),
    "schedule.custom.gaps_in_days": N_("Up to 8 gaps, each counted from the attempt before, and 60 days in all."),
    "schedule.backoff.window_days": N_("The window must be from 1 to 30 days."),
    "experiment": N_("An experiment is running on this policy. Stop it first."),
    "conditions": N_("Fill in at least one condition."),
    "conditions.currency": N_("Give one currency, as a code such as BRL. Amounts need it."),
    "conditions.metadata": N_("One key=value on each line, from the invoice, the subscription or the customer."),
    "reminder_days": N_("Up to 8 days, each from 1 to 60, counted from the first failure."),
    "decline_overrides.hard_network_codes": N_("Raw issuer codes such as 05 or R1, on any brand."),
}


def explain(refusal: Refusal, translate: Gettext, show: Show) -> str:
    if message := _BY_CODE.get(refusal.code):
        moment = refusal.allowed_at and show.moment(refusal.allowed_at)
        return translate(message, reason=decline(translate, refusal.decline_code or ""), moment=moment)
    if language_of(show.locale) is Language.ENGLISH:
        return refusal.message
    if message := _BY_FIELD.get(refusal.field or ""):
        return translate(message)
    return translate(N_("That was refused: %(reason)s"), reason=refusal.message)
