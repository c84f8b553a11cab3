"""Scoring `phased phases --json` against the stages that a program logged."""

import bisect
import re
import statistics
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

WARM_UP = 3  # rounds that are not scored


class Stage(NamedTuple):
    name: str
    start_ns: int
    end_ns: int


class Score(NamedTuple):
    right: float  # the share of the time
    next_right: float  # the share of stages whose successor was forecast
    timing: float  # the median error of a stage's forecast end, as a share of its length


def logged(output: str) -> dict[int, list[Stage]]:
    """By tid."""
    marks: dict[int, list[tuple[str, int]]] = {}
    for tid, name, time_ns in re.findall(r"^stage (\d+) (\w+) (\d+)$", output, re.MULTILINE):
        marks.setdefault(int(tid), []).append((name, int(time_ns)))
    return {
        tid: [Stage(name, start, end) for (name, start), (_, end) in pairwise(own)]
        for tid, own in marks.items()
    }


def numbers(stages: list[Stage], segments: list[dict[str, Any]]) -> dict[str, int]:
    """Each stage's phase, one to one, the largest overlaps first."""
    chosen: dict[str, int] = {}
    for (name, phase), _ in _overlaps(stages, segments).most_common():
        if name not in chosen and phase not in chosen.values():
            chosen[name] = phase
    return chosen


def score(stages: list[Stage], segments: list[dict[str, Any]], rounds: int) -> Score:
    stages = stages[WARM_UP * len(stages) // rounds :]
    number, overlaps = numbers(stages, segments), _overlaps(stages, segments)
    right = sum(overlaps[pair] for pair in number.items()) / (
        stages[-1].end_ns - stages[0].start_ns
    )
    starts, hits, errors = [segment["start_ns"] for segment in segments], [], []
    for stage, successor in pairwise(stages):
        middle = (stage.start_ns + stage.end_ns) // 2
        forecast = segments[bisect.bisect(starts, middle) - 1]["forecast"]
        hits.append(bool(forecast) and forecast["next"] == number.get(successor.name))
        miss = abs(forecast["end_ns"] - stage.end_ns) if forecast else float("inf")
        errors.append(miss / (stage.end_ns - stage.start_ns))
    return Score(right, statistics.mean(hits), statistics.median(errors))


def as_published(segments: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As a subscriber saw them: each from when it was recognised, not from when it began."""
    times = [*(segment["recognised_ns"] for segment in segments), segments[-1]["end_ns"]]
    return [
        segment | {"start_ns": start, "end_ns": end}
        for segment, (start, end) in zip(segments, pairwise(times), strict=True)
    ]


def _overlaps(stages: list[Stage], segments: list[dict[str, Any]]) -> Counter[tuple[str, int]]:
    overlaps: Counter[tuple[str, int]] = Counter()
    for stage in stages:
        for segment in segments:
            shared = min(stage.end_ns, segment["end_ns"]) - max(stage.start_ns, segment["start_ns"])
            if shared > 0:
                overlaps[stage.name, segment["phase"]] += shared
    return overlaps
