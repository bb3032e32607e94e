"""Takes one organization back to an earlier state, as restoring a backup would, in the database that tests share."""

from datetime import UTC, datetime

from retoma.outbox.events import last_position
from retoma.rules.states import Doubt, FoundPaymentState
from retoma.store import rows
from retoma.store.models import EventCounter, FoundPayment, Organization
from retoma.store.models.base import Owned
from retoma.store.transactions import atomic
from retoma.upkeep.moving import parents_first
from retoma.upkeep.restore_marks import MARK_RESTORED


class Snapshot:
    @classmethod
    async def of(cls, shop):
        self = cls()
        self.id, self.taken_at = shop.id, datetime.now(UTC)
        self.organization = await rows.select(Organization, "id = ?", shop.id)
        self.position = await last_position(shop.id)
        owned = [model for model in parents_first() if issubclass(model, Owned)]
        self.records = {model: await rows.select(model, "organization_id = ?", shop.id) for model in owned}
        return self

    @atomic
    async def restore(self, *, marked=True):
        for model in reversed(self.records):
            await model.filter(organization_id=self.id).delete()
        for records in self.records.values():
            await rows.insert(records)
        await rows.update(self.organization, tuple(vars(self.organization[0])))
        await EventCounter.filter(organization_id=self.id).update(last_position=self.position)
        if marked:
            only_this = MARK_RESTORED.replace("RETURNING", "WHERE id = ? RETURNING")
            await rows.execute(only_this, *[self.taken_at] * 3, self.id)


async def doubted_payment(organization_id, reference):
    payment = FoundPayment.new(
        organization_id=organization_id,
        gateway="sandbox",
        reference=reference,
        amount_minor=4990,
        currency="BRL",
        attempt_id="ch_lost",
        told_invoice_id="in_lost",
        state=FoundPaymentState.IN_DOUBT,
        doubt=Doubt.UNKNOWN_INVOICE,
        is_paid=True,
        created_at=datetime.now(UTC),
    )
    await rows.insert([payment])
