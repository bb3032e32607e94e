"""A database of each schema, with rows in every table, that all later migrations are held to.

After a new migration, `python -m tests.upkeep.kept_databases` has the product write one more. None is ever rewritten.
"""

import asyncio
import io
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from retoma.accounts.members import add_member
from retoma.accounts.organizations import create_organization
from retoma.accounts.sign_ins import issue_link
from retoma.billing.imports.importing import import_file
from retoma.billing.imports.options import ImportOptions
from retoma.rules.states import Role
from retoma.services import real_now
from retoma.store import migrations
from retoma.store.lookup import load_organization
from retoma.upkeep.restore_check import check_restore
from retoma.upkeep.restore_marks import skip_wait
from retoma.upkeep.secret_key import rotate_key
from server.settings import Settings
from server.wiring import open_services
from tests.external.conftest import Account, Biller
from tests.integrations.helpers import deliver, new_endpoint
from tests.pix.conftest import Subscriber
from tests.portal.subscriber import visit
from tests.support.fake_stripe_billing import fake_stripe_billing
from tests.support.shop import START, Shop
from tests.upkeep.rewinding import Snapshot

_LAST_MIGRATION = max(Path(migrations.__file__).parent.glob("0*.py")).stem
NEWEST = Path(__file__).with_name("databases") / f"{_LAST_MIGRATION}.sqlite3.xz"
ARCHIVES = sorted({*NEWEST.parent.glob("*.xz"), NEWEST})
SECRET_KEY = "the secret key of the first database"
_RETIRED_KEY = "an earlier key of the first database"


def unpack(directory: Path, archive: Path = NEWEST) -> Path:
    directory.mkdir(exist_ok=True)
    (directory / "secret.key").write_text(SECRET_KEY)
    (path := directory / "retoma.sqlite3").write_bytes(lzma.decompress(archive.read_bytes()))
    return path


def read(path: Path, sql: str) -> list[tuple]:
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def contents(path: Path) -> dict[str, list[dict]]:
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        own = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        tables = {name for (name,) in database.execute(own)} - {"tortoise_migrations"}
        return {name: [*map(dict, database.execute(f'SELECT * FROM "{name}" ORDER BY 1'))] for name in tables}


async def _bill(services, shop, stripe):
    """Leaves the invoice of `recovering` declined once, with a card that will be approved."""
    endpoint, _ = await new_endpoint(shop, f"{stripe.url}/hooks", eventTypes=["invoice.paid"])
    await shop.mutate("allowedOriginsUpdate", origins=["https://app.example.com"])
    wording = {"kind": "REMINDER", "language": "ENGLISH", "subject": "Your coffee", "body": "Your payment is due."}
    await shop.mutate("emailWordingUpdate", input=wording)
    await issue_link(services, await add_member(services, shop.id, "owner@example.com", Role.ADMIN))
    await shop.mutate("segmentCreate", input={"name": "Francs", "conditions": {"currency": "CHF"}, "policy": {}})
    await shop.mutate("experimentStart", input={"name": "Trial", "challengers": [{"name": "Same", "policy": {}}]})
    swapped = await shop.renew(card="stolen_card", customer={"idempotencyKey": "first", "metadata": {"plan": "café"}})
    subscriber = Subscriber(shop.client, swapped, await swapped.subscription.portal_url())
    await subscriber.get_code()
    await (await visit(shop.client, subscriber.url)).pay()
    await shop.renew(card="insufficient_funds,approved", externalId="recovering")
    await deliver(services, endpoint)
    await shop.mutate("timingModelFit")
    table = "id,name,email,amount,currency,interval,next_billing_at,token\n"
    table += "1,Bia,b@example.com,5,BRL,month,2026-10-20,sandbox:approved\n2,Caio,c@example.com,five,BRL,month,,"
    organization = await load_organization(shop.id)
    await import_file(services, organization, io.BytesIO(table.encode()), "old.csv", ImportOptions(skip_bad_rows=True))
    await (biller := Biller(shop)).go_live()
    await biller.paid("reported early")


async def _recover_for_stripe(services, shop, stripe):
    account = Account(shop, stripe, services)
    await account.connect()
    owner = stripe.add_customer()
    subscription = await shop.subscribe(card=stripe.add_card(owner), customer={"gatewayCustomerId": owner})
    backup = await Snapshot.of(shop)
    await subscription.renew()
    await backup.restore()
    await skip_wait(services, shop.id)
    while (await load_organization(shop.id)).restored_from:
        await check_restore(services, shop.id)
        await account.reconcile(minutes=1)
    await account.go_live()
    await (await account.fail("insufficient_funds")).void()


async def _write(directory: Path) -> None:
    from server.app import create_app

    async with fake_stripe_billing() as stripe:
        chosen = {"data_dir": directory, "secret_key": _RETIRED_KEY, "stripe_api_url": stripe.url}
        settings = Settings(
            **chosen,
            database_url=None,
            broker_url=None,
            smtp_url=None,
            sandbox_mail="inbox",
            webhook_allow="127.0.0.1/32",
        )
        async with (
            open_services(settings, "http://127.0.0.1") as services,
            httpx.AsyncClient(
                transport=httpx.ASGITransport(create_app(services)), base_url="http://127.0.0.1"
            ) as client,
        ):
            for name, story in {"Clube do Café": _bill, "Padaria Sol": _recover_for_stripe}.items():
                options = {"timezone": "America/Sao_Paulo", "sandbox": True, "clock": START}
                organization, key = await create_organization(services, name, **options)
                await story(services, Shop(client, organization.id, key), stripe)
            await rotate_key(_RETIRED_KEY, SECRET_KEY, real_now(), revoke_links=False)


def main() -> None:
    with TemporaryDirectory() as directory:
        asyncio.run(_write(Path(directory)))
        read(path := Path(directory) / "retoma.sqlite3", "VACUUM")
        if empty := sorted(table for table, rows in contents(path).items() if not rows):
            raise SystemExit(f"No rows were written to {', '.join(empty)}. Add to the stories in {__file__}.")
        with lzma.open(NEWEST, "xb") as archive:
            archive.write(path.read_bytes())
    print(f"Wrote {NEWEST}, {NEWEST.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
