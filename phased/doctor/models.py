"""Checks of the taught workload models."""

import stat
from collections.abc import Iterator

from phased.config.settings import Settings
from phased.doctor.findings import Finding
from phased.errors import PhasedError
from phased.workload.live.recognise import LIVE
from phased.workload.models.store import ModelStore

_MOST_NAMED = 8


def models(settings: Settings) -> Iterator[Finding]:
    if not settings.classify or settings.replay:
        yield Finding(
            "skipped", "a replay is not classified" if settings.replay else "classify is off"
        )
        return
    store = ModelStore(settings.models)
    labels = store.labels()
    live: list[str] = []
    others: list[str] = []
    for label in labels:
        try:
            recipe = store.model(label).recipe
        except PhasedError as error:
            yield Finding.of(error, fix="Make it readable.")
            continue
        fits = recipe.rate == LIVE.rate
        (live if fits else others).append(label)
    if live:
        yield Finding("ok", f"taught in {store.directory}: {_some(live)}")
    if others:
        yield Finding(
            "warning",
            f"not taught from live samples like the daemon's, so it ignores them: {_some(others)}",
            "To use one live, forget it, then `phased workload learn LABEL -- COMMAND`.",
        )
    if public := [one for one in live + others if store.path(one).stat().st_mode & stat.S_IROTH]:
        fix = "Run `phased workload protect`."
        yield Finding("warning", f"every user may read the models {_some(public)}", fix)
    if settings.models and not settings.models.is_dir():
        fix = "Check the path in models. `phased workload learn` creates the directory."
        yield Finding("warning", f"there is no directory {settings.models}", fix)
    elif not labels:
        yield Finding("ok", f"none in {store.directory}, so programs are learned under their names")


def _some(labels: list[str]) -> str:
    more = len(labels) - _MOST_NAMED
    return ", ".join(labels[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
