"""Notes each charge that is claimed while a pause, a hold or a removal stands. Those leave no trace to audit later."""

from tests.faults.audit.findings import FORBIDDEN_CHARGE, Violation

_FORBIDDEN = {
    "in the merchant's pause": "organization WHERE paused_at IS NOT NULL",
    "before the check of a restore had ended": "organization WHERE restored_from IS NOT NULL",
    "for a held customer": "customer WHERE id = NEW.customer_id AND held_since IS NOT NULL",
    "on a detached card": "payment_method WHERE id = NEW.payment_method_id AND was_detached AND NOT is_on_file",
    "in shadow mode": "subscription WHERE id = NEW.subscription_id AND in_shadow",
    "on a suspended subscription": """
        subscription WHERE id = NEW.subscription_id AND status = 'UNPAID'
        AND NEW.origin NOT IN ('MERCHANT', 'HOSTED_INVOICE')""",
}
_NOTES = "".join(
    f"""INSERT INTO witness SELECT NEW.id || ' was begun {why.replace("'", "''")}' FROM {rows};"""
    for why, rows in _FORBIDDEN.items()
)
ON_SQLITE = f"""
    CREATE TABLE witness (note TEXT);
    CREATE TRIGGER witness AFTER INSERT ON charge WHEN NEW.status = 'PENDING' BEGIN {_NOTES} END"""
ON_POSTGRES = f"""
    CREATE TABLE witness (note TEXT);
    CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {_NOTES} RETURN NULL; END $$;
    CREATE TRIGGER witness AFTER INSERT ON charge FOR EACH ROW WHEN (NEW.status = 'PENDING')
    EXECUTE FUNCTION witness()"""


async def testimony(query) -> list[Violation]:
    return [Violation(FORBIDDEN_CHARGE, note) for (note,) in await query("SELECT note FROM witness")]
