from typing import NamedTuple


class Mix(NamedTuple):
    """The share of the seeds that have each feature."""

    stripe: float = 0.5  # as a second gateway
    stripe_billing: float = 0.5  # of those with Stripe
    another_system: float = 0.3  # of those without Stripe Billing
    card_at_pagarme: float = 0.3  # of the subscriptions that Stripe or another system bills
    endpoint: float = 0.25
    reused_references: float = 0.4
    restore: float = 0.3
    stop_mid_charge: float = 0.4  # of those with a restore
    unannounced: float = 0.4  # of those with a restore
    skipped_wait: float = 0.4  # of those with an announced restore
    # Each seed has one: the share of charges that are approved, and of declines that are hard.
    banks: tuple[tuple[float, float], ...] = ((0, 0), (0.3, 0.2), (0.5, 0.1), (0.7, 0.1))


USUAL = Mix()
PLAIN = Mix(stripe=0, another_system=0, endpoint=0, restore=0)
