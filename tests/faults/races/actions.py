"""What the simulation's people leave out, and matters only where transactions overlap."""

from datetime import timedelta

from retoma.billing.cards import attach_card
from retoma.billing.customers import update_customer
from retoma.billing.invoices import create_invoice
from retoma.recovery.privacy import erase_customer
from retoma.rules.money import Money
from tests.faults.simulation import actions

_LONE_INVOICES = "SELECT id FROM invoice WHERE customer_id = ? AND subscription_id IS NULL AND status = 'OPEN'"


class Person(actions.Person):
    async def subscribe(self, services) -> None:
        soon = self.world.true_time() + timedelta(hours=self.random.choice((0, 0, 24)))
        await self.world.subscribe(services, self.customer_id, await self._card_id(), soon)

    async def attach_again(self, services) -> None:
        [(token,)] = await self.world.query("SELECT token FROM payment_method WHERE id = ?", await self._card_id())
        await attach_card(services, self.organization, self.customer_id, token)

    async def bill_once(self, services) -> None:
        await create_invoice(services, self.organization, customer_id=self.customer_id, total=Money(990, "BRL"))

    async def rename(self, services) -> None:
        await update_customer(services, self.organization, self.customer_id, name=self.key)

    async def erase(self, services) -> None:
        await erase_customer(services, self.organization.id, self.world.leaver_id, confirm_cancel=True)

    async def _invoice_id(self) -> str:
        if self.random.random() < 0.2 and (lone := await self.world.query(_LONE_INVOICES, self.customer_id)):
            return lone[0]["id"]
        return await super()._invoice_id()


WEIGHTS = actions.WEIGHTS | {
    Person.detach: 3,
    Person.change_card: 2,
    Person.subscribe: 4,
    Person.attach_again: 3,
    Person.bill_once: 1,
    Person.rename: 3,
    Person.erase: 0.7,
}
