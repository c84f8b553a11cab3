"""A simulation of frequency control as a table for people, 80 columns wide."""

from rich import box
from rich.table import Table
from rich.text import Text

from phased.errors import printable
from phased.evaluation.frequency import CAVEAT, Simulation
from phased.evaluation.terminal import open_console, short_names

_HEADINGS = ("energy saved", "slowdown", "overrun", "wrong frequency")


def print_simulation(simulation: Simulation) -> None:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("trace", overflow="fold")
    table.add_column("predictor", no_wrap=True)
    for heading in _HEADINGS:
        table.add_column(heading.replace(" ", "\n"), justify="right", no_wrap=True)
    names = short_names({result.file for result in simulation.results})
    sections = [(names[result.file], result.outcomes) for result in simulation.results]
    if len(sections) > 1:
        sections.append((f"mean of {len(sections)}", simulation.mean()))
    for title, outcomes in sections:
        for row, (name, o) in enumerate(outcomes.items()):
            table.add_row(
                Text("" if row else printable(title)),
                name,
                f"{o.energy_saved:.2f}%",
                f"{o.slowdown:.2f}%",
                f"{o.overrun:.3f}%",
                f"{o.wrong_frequency:.1f}%",
            )
        table.add_section()
    console = open_console()
    console.print(table)
    console.print(
        f"\n{CAVEAT}\n"
        "last is a reactive governor; the oracle knows each sample in advance.\n"
        f"overrun: mean time beyond the slowdown budget of {100 * simulation.budget:g}%.\n"
        "wrong frequency: samples run at another frequency than the oracle's.",
        markup=False,
    )
