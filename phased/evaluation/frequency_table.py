"""A simulation of frequency control as a table for people, 80 columns wide."""

from rich import box
from rich.table import Table
from rich.text import Text

from phased.errors import printable
from phased.evaluation.frequency import CAVEAT, ORACLE, WINDOW_SECONDS, Outcomes, Simulation
from phased.evaluation.terminal import open_console, short_names

_HEADINGS = ("energy\nsaved", "of the\noracle's", "mean\nslowdown", "worst\nrun", "worst\n10 s")


def print_simulation(simulation: Simulation) -> None:
    console, budget = open_console(), 100 * simulation.budget
    names = short_names({result.file for result in simulation.results})
    if len(simulation.results) > 1:
        by_trace = [(names[result.file], result.outcomes) for result in simulation.results]
        console.print(_table("trace", by_trace, budget), "")
    sections = list(simulation.by_truth().items())
    if len(sections) > 1:
        sections.append((f"mean of {len(sections)}", simulation.mean()))
    console.print(_table("a miss truly costs", sections, budget))
    console.print(
        f"\n{CAVEAT}\n"
        "A predictor's name stands for phased's policy, which measures, with that predictor.\n"
        "fixed assumes 100 cycles a miss, and reactive does so without a forecast.\n"
        "The oracle knows the truth, and keeps every single sample within the budget.\n"
        f"! is over {budget + 1:g}% in a run, or {1.5 * budget:g}% in {WINDOW_SECONDS} s, "
        f"for a budget of {budget:g}%.",
        markup=False,
    )


def _table(heading: str, sections: list[tuple[str, Outcomes]], budget: float) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column(heading, overflow="fold")
    table.add_column("policy", overflow="fold")
    for name in _HEADINGS:
        table.add_column(name, justify="right", no_wrap=True)
    for title, outcomes in sections:
        best, lines = outcomes[ORACLE].energy_saved, title.split(", ")
        lines = lines if len(lines) <= len(outcomes) else [title]
        for row, (name, o) in enumerate(outcomes.items()):
            table.add_row(
                Text(printable(lines[row]) if row < len(lines) else ""),
                Text(printable(name)),
                f"{o.energy_saved:.1f}%",
                f"{o.energy_saved / best:.0%}" if best > 1e-6 else "",
                f"{o.slowdown:.1f}%",
                f"{'!' * (o.worst_slowdown > budget + 1)}{o.worst_slowdown:.1f}%",
                f"{'!' * (o.worst_window > 1.5 * budget + 1e-6)}{o.worst_window:.1f}%",
            )
        table.add_section()
    return table
