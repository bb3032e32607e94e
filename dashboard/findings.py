"""Says an import's findings in the member's language. They are stored in English, so each is known by its wording."""

import re

from dashboard.labels import N_, Gettext

# The first that fits is taken. A test fails if these and the importer's own sentences drift apart.
SENTENCES = (
    N_("It has ended."),
    N_("The row is longer than the header. Quote a value with a comma, or name the column."),
    N_("The cell has more than %(limit)s characters."),
    N_("The cell holds a spreadsheet's error, %(text)s."),
    N_("A spreadsheet has rounded this to %(text)s. Export it again, as text."),
    N_("Line %(line)s has the same id. A subscription takes one row."),
    N_("The cell has no value."),
    N_("The text must have from 1 to %(limit)s characters."),
    N_("The text must be one line, with no control characters."),
    N_("That is not an e-mail address. %(reason)s"),
    N_("That is not a valid CPF (%(cpf)s digits) or CNPJ (%(cnpj)s characters)."),
    N_("Unknown locale %(text)s. Use a tag such as pt-BR, es-MX or en."),
    N_("Unknown value %(text)s. Use %(values)s or %(last)s."),
    N_("Unknown currency %(text)s. Use an ISO 4217 code, such as BRL."),
    N_("%(text)s is not an amount above zero, such as %(example)s."),
    N_("%(text)s has three decimals, going by the rest of its column; %(currency)s has fewer."),
    N_("The amount is in %(sign)s, but the row's currency is %(currency)s."),
    N_("%(text)s is not a whole number of minor units."),
    N_("The amount must be greater than zero."),
    N_("The amount is too large: the limit is %(limit)s %(currency)s."),
    N_("The amount has too many decimals: %(currency)s has none."),
    N_("The amount has too many decimals: %(currency)s has %(count)s."),
    N_("%(text)s is not a whole number above zero."),
    N_("Unknown interval %(text)s. Use day, week, month or year, or such as '3 months'."),
    N_("The interval count must be from 1 to %(limit)s."),
    N_("The count is %(count)s, but %(text)s already means %(implied)s."),
    N_("Its current period lasts %(days)s days. Add an interval_count column."),
    N_("%(text)s looks like a spreadsheet's day number. Format the column as a date."),
    N_("%(text)s is not a date, such as %(day)s or %(same_day)s 09:00."),
    N_("The year must be from %(first)s to %(last)s."),
    N_("It is paid by invoice, and Retoma would charge its card."),
    N_("That looks like a card number. Give the gateway's reference to the card instead."),
    N_("The card belongs to another of the gateway's customers."),
    N_("The card belongs to another customer, %(id)s."),
    N_("Customer %(id)s has this id, but another customer at the gateway."),
    N_("Line %(line)s gives this customer another e-mail address, or another's card."),
    N_("The token must be the id of a Stripe payment method, such as pm_1Abc."),
    N_("The card cannot be used. %(reason)s"),
    N_("The payment method is not a card."),
    N_("The card belongs to no Stripe customer, so it cannot be charged again."),
    N_("Finding the card needs the id of a Stripe customer, such as cus_1Abc."),
    N_("The token must be the id of a card saved at Pagar.me, such as card_1Abc."),
    N_("Pagar.me finds a card only by its owner. Give this customer a gatewayCustomerId."),
    N_("That Pagar.me customer does not exist, or has no such card."),
    N_("The card has been deleted at Pagar.me."),
    N_("It has no card. Unless one is added, its first renewal asks the subscriber for one."),
    N_("It is past due. The debt is not imported: billing goes on from the next date."),
    N_("It is imported as unpaid, and is not billed unless you reactivate it."),
    N_("It exists as %(id)s, which another system bills. An import does not take it over."),
    N_("It exists as %(id)s, where this differs. An import never changes a subscription."),
    N_("This customer already has %(id)s, the same id but for leading zeros. Write it that way."),
    N_("This customer already has %(id)s, with the same price and interval. Both may be billed."),
    N_("The file says that it has ended, but %(id)s has not. Cancel it, or it may be billed."),
    N_("Line %(line)s has the same customer, price and interval. Both would be billed."),
    N_("At Stripe it has a value for %(column)s, a column that the file lacks. Add it."),
    N_("This row corrects the earlier one in %(id)s."),
    N_("%(text)s is used by several currencies. Set a default currency, such as MXN."),
    N_("The amount is monthly, but the interval is not. Map the column to confirm it."),
    N_("%(text)s may change the amount, and is not applied. Put the final price in the amount column."),
    N_("%(text)s may change when it is billed, and is not applied. Correct the interval or the next date."),
    N_("%(text)s may end its billing, and is not applied. Give the row an end date or a status."),
    N_("In column %(column)s, %(text)s on line %(line)s could be a price or cents."),
    N_("In column %(column)s, %(text)s on line %(line)s could have the day or the month first. No row decides it."),
    N_(
        "In column %(column)s, %(text)s on line %(line)s could have the day or the month first. "
        "Too few dates decide it: %(other)s on line %(other_line)s may be a typo."
    ),
    N_(
        "In column %(column)s, %(text)s on line %(line)s could have the day or the month first. "
        "The file has both %(first)s on line %(first_line)s and %(second)s on line %(second_line)s."
    ),
    N_("No column was found for %(fields)s. The file has %(headers)s."),
    N_("There is no column %(column)s. The file has %(headers)s."),
    N_("More than one column could be %(field)s: %(headers)s. Say which it is, or rename the others."),
    N_("%(column)s may say who must not be billed. Give it as status, or say that there is none."),
    N_("%(day)s has passed. The periods since then are not billed."),
    N_("%(day)s had passed at activation. Only the period that began on %(start)s is billed."),
    N_("%(day)s had passed at activation. It was not billed, and it ends before its next date."),
    N_("%(day)s had passed at activation. It was not billed, and is next billed on %(next)s."),
)
_PATTERNS = {
    sentence: re.compile(re.sub(r"%\\\((\w+)\\\)s", r"(?P<\1>.+)", re.escape(sentence)), re.DOTALL)
    for sentence in SENTENCES
}


def translate_finding(translate: Gettext, message: str) -> str | None:
    """None for any other message, such as a gateway's own words."""
    for sentence, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(message):
            return translate(sentence, **match.groupdict())
    return None
