"""Findings as text or as JSON."""

import json
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from phased.doctor.findings import Finding
from phased.errors import printable

VERSION = 1
_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "failure": "bold red"}
_INDENT = 23  # cells before a finding's text


def as_json(findings: Iterable[tuple[str, Finding]]) -> bool:
    """Returns whether nothing has failed."""
    rows = [{"check": check, **asdict(finding)} for check, finding in findings]
    ok = all(row["verdict"] != "failure" for row in rows)
    print(json.dumps({"v": VERSION, "ok": ok, "findings": rows}, indent=2))
    return ok


def as_text(findings: Iterable[tuple[str, Finding]]) -> bool:
    """The same, each finding as soon as it is known. Only a terminal gets its lines wrapped."""
    console = Console(highlight=False, soft_wrap=True)
    room = max(console.width - _INDENT - 1, 30)
    counts: Counter[str] = Counter()
    for check, finding in findings:
        counts[finding.verdict] += 1
        margin = Text.assemble((f"{finding.verdict:9}", _STYLES[finding.verdict]), f"{check:14}")
        parts = [Text(printable(finding.summary))]
        if finding.fix:
            parts.append(Text.assemble(("Fix: ", "bold"), printable(finding.fix)))
        for part in parts:
            for line in part.wrap(console, room) if sys.stdout.isatty() else [part]:
                line.rstrip()
                console.print(margin + line)
                margin = Text(" " * _INDENT)
    totals = [f"{counts[v] or 'no'} {v}{'s' * (counts[v] != 1)}" for v in ("failure", "warning")]
    console.print(f"\n{', '.join(totals).capitalize()}.")
    return not counts["failure"]
