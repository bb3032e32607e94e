"""Compares policies on invented subscribers."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from server.problem import Problem

if TYPE_CHECKING:
    from retoma.insights.simulation.comparing import Comparison
    from retoma.rules.policy import Policy

_BLOCKS = " ▁▂▃▄▅▆▇█"
_BAR_WIDTH = 40


def simulate(
    *,
    world: str = "payday",
    seed: int = 1,
    retries: int = 8,
    window_days: int = 14,
    subscribers: int = 2000,
    policy: tuple[str, ...] = (),
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Compare retry policies on invented subscribers. It needs no database, and says nothing of real ones.

    Args:
        world: The assumptions: payday, flat, quincena, lasting, weekly, fortnightly, tenth, wary or shifting.
        seed: The same seed gives the same result.
        retries: For the default, learned and slot-counting schedules.
        window_days: For the same three.
        subscribers: How many to invent.
        policy: One more to compare: a preset such as rebill, or gaps in days such as 3,5,7. May be repeated.
        as_json: Print JSON.
    """
    from retoma.insights.simulation.comparing import Setup, compare
    from retoma.insights.simulation.worlds import WorldName

    if world.upper() not in WorldName.__members__:
        raise Problem(f"There is no world {world[:40]!r}. Use one of: {', '.join(WorldName).lower()}.")
    setup = Setup(WorldName(world.upper()), seed, subscribers, retries, window_days)
    comparison = compare(setup, {name: _policy(name) for name in policy})
    (_print_json if as_json else _print_table)(comparison)


def _policy(name: str) -> Policy:
    from retoma.rules.policy import PRESETS, CustomSchedule, Policy, PolicyPreset, checked_policy

    if name.upper() in PolicyPreset.__members__:
        return PRESETS[PolicyPreset(name.upper())]
    try:
        return checked_policy(Policy(schedule=CustomSchedule(tuple(map(int, name.split(","))))))
    except ValueError:
        presets = ", ".join(PolicyPreset).lower()
        raise Problem(f"--policy takes gaps in days, such as 3,5,7, or one of: {presets}.") from None


def _print_json(comparison: Comparison) -> None:
    import json
    from dataclasses import asdict

    about = {"simulated": True, **asdict(comparison.setup), "world": comparison.setup.world.lower()}
    sizes = {
        "history_size": comparison.history_size,
        "trial_size": comparison.trial_size,
        "ceiling": comparison.ceiling,
    }
    scores = {score.pop("name"): score for score in map(asdict, comparison.scores)}
    print(json.dumps(about | sizes | scores))


def _print_table(comparison: Comparison) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    setup, console = comparison.setup, Console(markup=False, highlight=False)
    console.print(
        f"Simulated: world {setup.world.lower()}, seed {setup.seed}, {setup.retries} retries in {setup.window_days} "
        f"days.\nLearned from {comparison.history_size:,} failed renewals, then tried on {comparison.trial_size:,}.\n"
    )
    figures = (Column(title, justify="right") for title in ("Recovered", "Against default", "Retries each"))
    table = Table("Policy", *figures, "By day", box=None, pad_edge=False)
    chart, top = Table.grid(padding=(0, 2)), max(comparison.ceiling, *(it.recovery_rate for it in comparison.scores))
    for score in comparison.scores:
        curve = score.recovered_by_day[:: 1 + len(score.recovered_by_day) // 24]
        by_day = "".join(_BLOCKS[round(share / top * (len(_BLOCKS) - 1))] for share in curve)
        table.add_row(
            score.name, f"{score.recovery_rate:.1%}", f"{score.gain:+.1%}", f"{score.retries_per_recovery:.2f}", by_day
        )
        chart.add_row(score.name, f"{'█' * round(score.recovery_rate / top * _BAR_WIDTH)} {score.recovery_rate:.1%}")
    chart.add_row("ceiling", f"{'░' * round(comparison.ceiling / top * _BAR_WIDTH)} {comparison.ceiling:.1%}")
    console.print(table, "", chart, "\nThe ceiling is for someone who knew each invoice's best day in the window.")
