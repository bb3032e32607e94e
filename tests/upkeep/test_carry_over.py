"""`retoma restore` repeats what the replaced database had stopped."""

import pytest

from tests.upkeep.kept_databases import read

STOPPED_COUNTS = """SELECT
    (SELECT count(*) FROM subscription WHERE status = 'CANCELED'),
    (SELECT count(*) FROM invoice WHERE status = 'VOID'),
    (SELECT count(*) FROM invoice WHERE paid_via = 'ELSEWHERE'),
    (SELECT count(*) FROM recovery WHERE end_reason = 'MERCHANT_DECISION'),
    (SELECT count(*) FROM payment_method WHERE was_detached),
    (SELECT count(*) FROM customer WHERE name = 'Erased Person'),
    (SELECT count(*) FROM api_key WHERE revoked_at IS NOT NULL),
    (SELECT count(*) FROM member WHERE email = 'removed@example.com')"""


@pytest.mark.one_database
async def test_a_restore_keeps_what_was_stopped_since_the_backup(retoma):
    database, backup = retoma.directory / "retoma-data" / "retoma.sqlite3", retoma.directory / "backup"
    server = await retoma.serve("--no-worker")
    shop = await retoma.new_shop(server)
    canceled, voided, paid, stopped, detached = [await shop.renew(card="insufficient_funds") for _ in range(5)]
    customer_id = await shop.customer(name="Erased Person")
    key = await shop.mutate("apiKeyCreate", "apiKey { id }", input={"name": "Leaked", "scopes": ["READ"]})
    for email in ("admin@example.com", "removed@example.com"):
        assert (await retoma.run("member", "add", email, "--org", shop.id)).status == 0
    await retoma.run("backup", backup)
    await canceled.subscription.cancel()
    await voided.void()
    await shop.mutate("invoiceMarkPaid", id=paid.id)
    await shop.mutate("recoveryStop", invoiceId=stopped.id)
    await shop.mutate("paymentMethodDetach", id=detached.subscription.card_id)
    await shop.mutate("customerErase", id=customer_id)
    await shop.mutate("apiKeyRevoke", id=key["apiKey"]["id"])
    assert (await retoma.run("member", "remove", "removed@example.com", "--org", shop.id)).status == 0
    await server.stop()
    marks = read(backup, "SELECT restored_from FROM organization")

    assert "carried over from it: 8." in (await retoma.run("restore", backup)).stdout

    assert read(database, STOPPED_COUNTS) == [(1, 1, 1, 1, 1, 0, 1, 0)]
    assert read(database, "SELECT restored_from FROM organization") == marks

    assert "Repeat the cancellations" in (await retoma.run("restore", backup, "--backup-only")).stdout
    assert read(database, STOPPED_COUNTS) == [(0, 0, 0, 0, 0, 1, 0, 1)]
