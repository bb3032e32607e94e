"""An operator who takes a backup, and later stops every process and goes back to it, announced or not."""

import asyncio

from retoma.upkeep.restore_detection import RestoreDetector
from retoma.upkeep.restore_marks import mark_restored, skip_wait
from tests.faults.audit import AT_ANY_MOMENT
from tests.faults.audit.evidence import Restore, made_at
from tests.faults.simulation.faults import DAY, HOUR, MINUTE
from tests.faults.simulation.outside import unix_time


async def back_up_and_restore(world, backup_after: float, restore_after: float) -> None:
    await asyncio.sleep(backup_after)
    async with world.backup():
        taken_at, backup_at = world.true_time(), unix_time()
        world.faults.note("a backup is taken")
        is_mid_charge = world.has(world.mix.stop_mid_charge)
        await (world.gateways.delay_a_charge if is_mid_charge else asyncio.sleep)(restore_after)
        world.is_down = True
        for node in world.nodes:
            node.process.is_dead = True
        world.faults.note("every process is stopped")
        await asyncio.sleep(1 if is_mid_charge else world.random.choice((1, 10 * MINUTE, 7 * HOUR, 3 * DAY)))
        world.errors += await world.audit(AT_ANY_MOMENT)
    world.operator.restore_guard = RestoreDetector()  # the operator's commands are new processes too
    if world.has(world.mix.unannounced):
        world.restores.append(Restore(backup_at, unix_time(), False, False, _has_evidence(world, backup_at)))
        world.faults.note("the backup is restored, and nobody announces it")
        world.faults.counts["unannounced restore"] += 1
    else:
        await mark_restored(taken_at, world.true_time())
        if skips_the_wait := world.has(world.mix.skipped_wait):
            await skip_wait(world.operator, world.organization.id)
        world.restores.append(Restore(backup_at, unix_time(), skips_the_wait))
        world.faults.note("the backup is restored" + ", and the wait skipped" * skips_the_wait)
    world.faults.counts["restore"] += 1
    world.is_down = False
    for wait in (0, 50, 2 * MINUTE, 2 * MINUTE, 10 * MINUTE, 5 * MINUTE):
        await asyncio.sleep(wait)
        world.stir(people=(0, 0, 1))


def _has_evidence(world, backup_at: float) -> bool:
    """Whether a gateway already lists an attempt that the backup lacks."""
    attempts = (attempt for gateway in world.gateways.connected.values() for attempt in gateway.own.attempts)
    return any(made_at(attempt.id) > backup_at and attempt.visible_at <= unix_time() for attempt in attempts)
