"""The `retoma` command. Each module in server/commands imports the rest of Retoma only when its command runs."""

import gc
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from retoma.rules.refusal import Refusal
from server.commands import data, demo, doctor, imports, member, org, serve, simulate
from server.problem import Problem

app = App(
    name="retoma",
    help="Wins back failed subscription payments. Settings are RETOMA_* environment variables.",
    version=lambda: version("retoma"),
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
app.command(demo.demo)
app.command(serve.serve)
app.command(serve.worker)
app.command(org.app)
app.command(member.app)
app.command(imports.import_subscriptions, name="import")
app.command(imports.app)
app.command(simulate.simulate)
app.command(doctor.doctor)
app.command(data.backup)
app.command(data.restore)
app.command(data.mark_restored)
app.command(data.skip_check)
app.command(data.skip_wait)
app.command(data.move_to_postgres)
app.command(data.rotate_key)

GC_THRESHOLD = 50_000  # the default, 700, spends a third of start-up and an eighth of a batch looking for cycles


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    try:
        app(exit_on_error=False, print_error=False)
    except (CycloptsError, Problem, Refusal) as error:
        print(f"retoma: {' '.join(str(error).split())}", file=sys.stderr)
        sys.exit(2 if isinstance(error, CycloptsError) else 1)
