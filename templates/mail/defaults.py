"""Retoma's own words for each e-mail, written as a merchant would write theirs."""

from functools import cache

from retoma.rules.language import Language
from retoma.rules.states import NotificationKind
from retoma.rules.wording import Wording
from templates.translations import translations


@cache
def default_wording(kind: NotificationKind, language: Language, has_subscription: bool = True) -> Wording:
    """A sentence that is not always true has a line of its own, which is left out when its placeholder is empty."""
    _ = translations("mail", language).gettext
    next_attempt = _("We will try again on {next_attempt_date}.")
    failure = (
        _("We could not charge your card for your subscription.")
        if has_subscription
        else _("We could not charge your card for this invoice.")
    )
    subject, *paragraphs = {
        NotificationKind.PAYMENT_FAILED: (
            _("Your payment to {merchant_name} did not go through"),
            failure + "\n{reason}",
            next_attempt,
        ),
        NotificationKind.CARD_NEEDED: (
            _("{merchant_name} needs a card for your subscription"),
            _("It is time to renew your subscription, and we do not have a card that we can use."),
        ),
        NotificationKind.CARD_EXPIRING: (
            _("Your card on file with {merchant_name} expires soon"),
            _("Your {card_brand} ending in {card_last4} is valid until {card_expiry}."),
            _("With an up-to-date card, your subscription goes on without interruption."),
        ),
        NotificationKind.REMINDER: (
            _("Reminder: your payment to {merchant_name} is still open"),
            _("We have not yet received the payment for your subscription."),
            next_attempt,
        ),
        NotificationKind.SUSPENDED: (
            _("Your {merchant_name} subscription is suspended"),
            _("We have not received the payment for your subscription.") + "\n{reason}",
        ),
        NotificationKind.CANCELED: (
            _("Your {merchant_name} subscription was canceled"),
            _("We did not receive the payment for your subscription, so it was canceled.") + "\n{reason}",
            _("We will not charge your card again for it. If you would like to come back, get in touch with us."),
        ),
        NotificationKind.NEW_LINK: (
            _("Your new link from {merchant_name}"),
            _("Here is the new link that you asked for. If it was not you, you can ignore this email."),
        ),
    }[kind]
    return Wording(subject, "\n\n".join((_("Hello {customer_name},"), *paragraphs)))
