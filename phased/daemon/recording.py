"""The stage that saves samples, and tells what it could not save."""

import logging
from collections.abc import Iterator

from phased.config.settings import Settings
from phased.publish.exposition import Family, single
from phased.sources.base import Source
from phased.traces.recording import Recorder

log = logging.getLogger(__name__)


class Recording:
    def __init__(self, settings: Settings, source: Source, supervised: bool) -> None:
        """A `supervised` daemon numbers its files, or its last life's would bar every restart."""
        assert settings.record
        self._recorder = Recorder(
            settings.record,
            source.batch,
            source.top_hz,
            limit=settings.record_limit,
            numbered=supervised,
            rotate=settings.record_rotate,
        )
        self.path = self._recorder.files.path
        self._told: str | None = None

    def write(self) -> None:
        recorder = self._recorder
        recorder.write()
        if recorder.error != self._told:
            self._told = recorder.error
            log.warning("%s", self._told or f"recording to {recorder.files.path} again")

    def close(self) -> None:
        recorder = self._recorder
        recorder.close()
        if recorder.dropped:
            lack = f"{recorder.files.path} lacks {recorder.dropped} samples"
            log.warning("%s", f"{lack}: {recorder.error}" if recorder.error else lack)

    def collect(self) -> Iterator[Family]:
        yield single("phased_recording_dropped_total", "Samples not saved.", self._recorder.dropped)
        size = self._recorder.files.nbytes
        yield single("phased_recording_bytes", "What counts against record_limit.", size)
