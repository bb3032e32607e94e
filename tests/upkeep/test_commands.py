"""The real commands, on the first database. No worker runs, unless its gateway is a fake on loopback."""

import asyncio
import json
import shutil
import sqlite3
import stat
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from retoma.rules.refusal import Refusal
from retoma.store.vault import Vault
from retoma.upkeep.backups import back_up
from retoma.upkeep.sqlite_file import refuse_foreign_log
from tests.integrations.helpers import new_endpoint
from tests.support.fake_stripe import fake_stripe
from tests.support.processes import eventually
from tests.support.shop import Invoice, Shop
from tests.upkeep.kept_databases import ARCHIVES, SECRET_KEY, contents, read, unpack

INDEXES = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
NEW_KEY = "n" * 32
KILLED_AT = """
import os, {module}
from server.cli import main

{module}.{function} = lambda *_: os._exit(9)
main()
"""


@pytest.fixture
def file(retoma):
    return unpack(retoma.directory / "retoma-data")


async def open_shop(retoma, file, *options, **settings):
    [(organization_id,)] = read(file, "SELECT id FROM organization WHERE gateway = 'sandbox'")
    [(invoice_id,)] = read(file, "SELECT invoice_id FROM recovery WHERE status = 'RETRYING'")
    key = (await retoma.json("org", "key", organization_id))["api_key"]
    server = await retoma.serve(*options, **settings)
    shop = Shop(retoma.client(server.url), organization_id, key)
    return server, shop, Invoice(shop, invoice_id)


async def refused(retoma, *arguments, **settings):
    result = await retoma.run(*arguments, **settings)
    assert (result.status, len(result.stderr.splitlines())) == (1, 1), result
    return result.stderr


async def crash(retoma, module, function, *arguments):
    plain, retoma.command = retoma.command, [sys.executable, "-c", KILLED_AT.format(module=module, function=function)]
    assert (await retoma.run(*arguments)).status == 9
    retoma.command = plain


async def state(shop):
    return (await shop.query("organization", "charging { state }"))["charging"]["state"]


def sealed_values(file):
    """Found by their look, so that a new kind of secret cannot be forgotten."""
    values = [value for rows in contents(file).values() for row in rows for value in row.values()]
    return [
        part for value in values if isinstance(value, str) for part in value.split('"') if part.startswith("gAAAAA")
    ]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
async def test_a_database_of_each_schema_opens_whole_and_goes_on_recovering(retoma, archive):
    file = unpack(retoma.directory / "retoma-data", archive)
    before, indexes = contents(file), read(file, INDEXES)
    assert all(before.values())

    await retoma.json("org", "list")

    after = contents(file)
    for table, rows in before.items():
        assert [{column: row[column] for column in rows[0]} for row in after[table]] == rows
    assert set(read(file, INDEXES)) >= set(indexes)
    assert read(file, "PRAGMA foreign_key_check") == []
    _, shop, invoice = await open_shop(retoma, file, "--no-worker")
    await shop.days_pass(2)
    assert (await invoice.status(), await invoice.captures()) == ("PAID", ["49.90"])


async def test_a_backup_taken_online_is_restored_paused_and_resumes_by_itself(retoma, file):
    server, shop, invoice = await open_shop(retoma, file, "--no-worker")
    backup = retoma.directory / "backup.sqlite3"
    assert "The secret key is not in it" in (await retoma.run("backup", backup)).stdout
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert await state(shop) == "RUNNING"
    await shop.customer(name="Made Since")
    assert "Stop every" in await refused(retoma, "restore", backup)
    server.child.kill()
    await server.exit_status()

    assert "Charging and e-mail wait" in (await retoma.run("restore", backup)).stdout

    [replaced] = file.parent.glob("replaced-*/retoma.sqlite3")
    assert [len(read(path, "SELECT 1 FROM customer WHERE name = 'Made Since'")) for path in (replaced, file)] == [1, 0]
    assert read(file, "SELECT count(restored_from) FROM organization") == [(2,)]
    async with fake_stripe() as stripe:
        shop.client = retoma.client((await retoma.serve(stripe_api_url=stripe.url)).url)

        async def has_resumed():
            return await state(shop) == "RUNNING"

        await eventually(has_resumed)
        await shop.days_pass(2)
    assert await invoice.captures() == ["49.90"]


def test_a_backup_copied_into_place_is_marked_and_never_meets_the_old_log(tmp_path):
    file, backup, now = unpack(tmp_path), tmp_path / "backup", datetime.now(UTC)
    back_up(file, backup, now)
    with pytest.raises(Refusal, match="exists already"):
        back_up(file, backup, now)

    shutil.copy(backup, file)

    assert read(file, "SELECT DISTINCT restored_from FROM organization") == [(str(now),)]
    back_up(file, tmp_path / "again", now + timedelta(days=1))
    assert read(tmp_path / "again", "SELECT DISTINCT restored_from FROM organization") == [(str(now),)]
    (tmp_path / "retoma.sqlite3-wal").write_bytes(b"left by a crash")
    with pytest.raises(Refusal, match="belongs to the database that was replaced"):
        refuse_foreign_log(file)


async def test_a_bad_backup_changes_nothing_and_a_good_one_replaces_a_ruined_database(retoma, file):
    whole, cut, other = (retoma.directory / name for name in ("whole", "cut", "other"))
    whole.write_bytes(data := file.read_bytes())
    cut.write_bytes(data[: len(data) // 2])
    with closing(sqlite3.connect(other)) as database:
        database.execute("CREATE TABLE other (id)")

    assert "malformed" in await refused(retoma, "restore", cut)
    assert "not a database of Retoma's" in await refused(retoma, "restore", other)
    assert file.read_bytes() == data

    file.write_bytes(b"ruined" * 1000)
    assert "put the secret key" in (await retoma.run("restore", whole, secret_key=NEW_KEY)).stdout
    assert read(file, "SELECT count(restored_from) FROM organization") == [(2,)]


async def test_a_rotation_survives_a_crash_and_keeps_links_until_they_are_revoked(retoma, file):
    server, _, invoice = await open_shop(retoma, file, "--no-worker")
    link, secrets = "/pay/" + (await invoice.hosted_url()).rpartition("/")[2], sealed_values(file)
    assert "Stop every" in await refused(retoma, "rotate-key")
    await server.stop()

    await crash(retoma, "retoma.upkeep.backups", "put_in_place", "rotate-key")
    assert "has been retired" in await refused(retoma, "org", "list")
    assert (await retoma.run("rotate-key")).status == 0

    new = Vault((file.parent / "secret.key").read_text().strip())
    assert set(map(new.decrypt, sealed_values(file))) == {*map(Vault(SECRET_KEY).decrypt, secrets), SECRET_KEY}
    assert {path.read_text().strip() for path in file.parent.glob("secret.key.*")} == {SECRET_KEY}
    for status in (200, 404):
        server = await retoma.serve("--no-worker")
        assert (await retoma.client(server.url).get(link)).status_code == status
        await server.stop()
        if status == 200:
            await retoma.run("rotate-key", "--revoke-links")


async def test_a_rotation_from_the_wrong_key_changes_nothing(retoma, file):
    before = contents(file)

    assert "cannot read" in await refused(retoma, "rotate-key", secret_key="w" * 32, new_secret_key=NEW_KEY)

    assert contents(file) == before


async def test_under_the_wrong_key_no_job_runs_and_the_pages_are_still_served(retoma, file):
    retoma.configure(secret_key="w" * 32, secret_kye=SECRET_KEY)

    worker, doctor, web = await asyncio.gather(retoma.run("worker"), retoma.run("doctor"), retoma.serve("--no-worker"))

    assert (worker.status, doctor.status) == (1, 1)
    assert all("opens none of this database's secrets" in said for said in (worker.stderr, web.log))
    assert all("Did you mean RETOMA_SECRET_KEY?" in said for said in (worker.stderr, doctor.stdout))
    assert "RETOMA_SECRET_KEY cannot read the secret of" in doctor.stdout


async def test_the_wrong_database_is_never_taken_for_the_restored_one(retoma):
    mark, empty = ("mark-restored", "2026-10-01T00:00:00Z"), retoma.directory / "empty"
    empty.touch()

    missing, doctor, unused = await asyncio.gather(
        refused(retoma, *mark),
        retoma.run("doctor"),
        refused(retoma, *mark, database_url=f"sqlite://{empty}", data_dir="."),
    )

    assert all("There is no database at" in said for said in (missing, doctor.stdout))
    assert f"Nothing was paused: {empty} has no organization" in unused
    assert not (retoma.directory / "retoma-data").exists()


def test_a_retired_key_verifies_only_for_its_time():
    token, recent, ended = Vault(SECRET_KEY).sign("link", "text"), Vault(NEW_KEY), Vault(NEW_KEY)
    recent.also_verify(SECRET_KEY, datetime.now(UTC) + timedelta(hours=1))
    ended.also_verify(SECRET_KEY, datetime.now(UTC))

    assert [vault.unsign("link", token) for vault in (recent, ended)] == ["text", None]


def as_in_sqlite(value, other):
    if isinstance(value, datetime):
        return other if value == datetime.fromisoformat(other) else value
    is_same_json = isinstance(value, str) and value[:1] in ("{", "[") and json.loads(value) == json.loads(other)
    return other if is_same_json else value


@pytest.mark.postgres_only
async def test_a_move_takes_every_value_or_none_and_retires_the_source(retoma, file, postgres):
    url = await postgres.new_database()
    target, before = await asyncpg.connect(url), contents(file)
    with closing(sqlite3.connect(file, isolation_level=None)) as source:
        source.execute("UPDATE timeline_note SET recovery_id = recovery_id || '!'")
        assert "Cannot move the database" in await refused(retoma, "move-to-postgres", url)
        assert await target.fetchval("SELECT count(*) FROM organization") == 0
        source.execute("UPDATE timeline_note SET recovery_id = rtrim(recovery_id, '!')")

    assert (await retoma.run("move-to-postgres", target_database_url=url)).status == 0

    for table, rows in before.items():
        moved = sorted(await target.fetch(f'SELECT * FROM "{table}"'), key=lambda row: row[0])
        pairs = zip(moved, rows, strict=True)
        assert [{name: as_in_sqlite(new[name], old[name]) for name in old} for new, old in pairs] == rows
    await target.close()
    assert "has been moved to PostgreSQL" in await refused(retoma, "serve", "--port", 0)
    with closing(sqlite3.connect(file, isolation_level=None)) as source:
        source.execute("UPDATE moved_to_postgres SET is_done = 0")  # as after a crash just past the commit
    assert (await retoma.run("move-to-postgres", url)).status == 0

    retoma.configure(database_url=url, secret_key=SECRET_KEY)
    server, shop, invoice = await open_shop(retoma, file, "--no-worker")
    await shop.days_pass(2)
    assert await invoice.captures() == ["49.90"]
    assert "Stop every" in await refused(retoma, "rotate-key", new_secret_key=NEW_KEY)
    await server.stop()
    assert (await retoma.run("rotate-key", new_secret_key=NEW_KEY)).status == 0
    marked = await retoma.run("mark-restored", "2026-10-01T00:00:00Z", secret_key=NEW_KEY)
    assert "Organizations paused: 2" in marked.stdout


async def test_idempotency_keys_and_webhook_secrets_in_grace_outlive_a_new_secret_key(retoma):
    server, data = await retoma.serve("--no-worker", webhook_allow="127.0.0.1/32"), retoma.directory / "retoma-data"
    shop = await retoma.new_shop(server, "--sandbox")
    customer = {"email": "ana@example.com", "idempotencyKey": "k"}
    customer_id = await shop.customer(**customer)
    endpoint, first = await new_endpoint(shop, server.url)
    later = [(await shop.mutate("webhookEndpointRotateSecret", "secret", id=endpoint))["secret"] for _ in range(2)]
    await server.stop()

    assert (await retoma.run("rotate-key")).status == 0

    new = Vault((data / "secret.key").read_text().strip())
    assert set(map(new.decrypt, sealed_values(next(data.glob("*.sqlite3"))))) > {first, *later}
    shop.client = retoma.client((await retoma.serve("--no-worker")).url)
    assert await shop.customer(**customer) == customer_id


@pytest.mark.parametrize(
    ("command", "action", "column"),
    [
        ("skip-check {} stripe", "restoreCheckSkip", "restore_skipped_gateways"),
        ("skip-wait {}", "restoreWaitSkip", "restore_wait_skipped_at"),
        ("skip-wait", "restoreWaitSkip", "restore_wait_skipped_at"),
    ],
)
async def test_what_a_check_does_without_is_in_the_audit_log(retoma, file, command, action, column):
    [(paused,)] = read(file, "SELECT id FROM organization WHERE gateway = 'stripe'")
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("UPDATE organization SET restored_from = created_at WHERE id = ?", [paused])

    assert (await retoma.run("skip-wait", "")).status == 1  # as an unset variable gives: it must not mean all
    assert (await retoma.run(*command.format(paused).split())).status == 0

    assert read(file, f"SELECT id FROM organization WHERE {column} IS NOT NULL") == [(paused,)]
    entries = read(file, f"SELECT organization_id, actor_id FROM audit_entry WHERE action = '{action}'")
    assert entries == [(paused, "operator")]


async def test_skipping_every_wait_goes_on_past_an_organization_whose_check_ends_meanwhile(retoma, file):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("UPDATE organization SET restored_from = created_at")
        # As a worker would, between the command's list and its first change.
        database.execute("""
            CREATE TRIGGER check_ends AFTER INSERT ON audit_entry
            WHEN NEW.action = 'restoreWaitSkip' AND NOT EXISTS (SELECT 1 FROM organization WHERE restored_from IS NULL)
            BEGIN UPDATE organization SET restored_from = NULL WHERE id = NEW.organization_id; END""")

    skipped = await retoma.run("skip-wait")

    assert (skipped.status, skipped.stdout.split()[-1]) == (0, "1.")
    [(paused,)] = read(file, "SELECT id FROM organization WHERE restored_from IS NOT NULL")
    assert read(file, "SELECT id FROM organization WHERE restore_wait_skipped_at IS NOT NULL") == [(paused,)]
    assert read(file, "SELECT organization_id FROM audit_entry WHERE action = 'restoreWaitSkip'") == [(paused,)]
