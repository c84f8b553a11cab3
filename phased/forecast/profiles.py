"""What each program's earlier and sibling threads have learned, kept in memory for the next.

What a thread starts from depends only on the samples before it, and not on when ends are
announced. So a replay shares exactly as the daemon did.
"""

from __future__ import annotations

import math
import time
from typing import Any, NamedTuple

import cython
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import prefetch, prefetch_all
from cython.cimports.phased.forecast.predictor import Predictor
from cython.cimports.phased.forecast.track import Track

from phased.batch import Thread
from phased.forecast.blend import Blend

DEFAULT_LIMIT = 32 << 20  # bytes
MAX_PROFILES = 1024
_DAY = 86400  # seconds by which a profile outlives another, for each doubling of its uses
_OVERHEAD = cython.declare(cython.int, 1024)  # bytes a profile
_LAGGING = cython.declare(cython.int, 2048)  # samples, after which only the longest run is recorded


class Key(NamedTuple):
    program: str
    thread: str  # its name
    series: str  # the metric and its side channels, in words
    horizon: int
    channels: int


class Profile:
    donor: Predictor | None  # the most experienced thread's blend, living or not
    legacy: bytes  # without one, what was loaded
    kept: Track | None  # the run that is followed
    recording: Track | None  # the longest since that was chosen

    def __init__(self, key: Key, uses: int = 0, used: float = 0, samples: int = 0) -> None:
        self.key: Any = key
        self.legacy = b""
        self.samples = samples  # that it has learned from
        self.process = self.cgroup = ""  # as last seen, for `exclude`
        self.changes = 0  # since it was made or loaded
        self.nbytes = 0  # while it is kept
        self.note_use(uses, used)

    def save(self) -> bytes:
        archive = Archive()
        run: Track | None = self.run()
        if run is None:
            run = Track()
        run.transfer(archive)
        return bytes(archive.data + self.learned())

    def load(self, data: bytes) -> None:
        """Raises PhasedError if it is unsound."""
        archive, self.kept = Archive(data), Track()
        self.kept.transfer(archive)
        self.legacy = archive.rest()
        Blend(1, self.key.horizon, self.key.channels).inherit(Archive(self.legacy))

    def run(self) -> Track | None:
        """The newest, unless it is under half as long as the one before, as an aborted one is."""
        newest, kept = self.recording, self.kept
        if kept is None or (newest is not None and 2 * newest.length >= kept.length):
            return newest
        return kept

    def learned(self) -> Any:
        if self.donor is None:
            return self.legacy
        archive = Archive()
        self.donor.bequeath(archive)  # type: ignore[attr-defined]
        return archive.data

    def note_use(self, uses: cython.longlong, used: cython.double) -> cython.int:
        """`used` is a Unix time."""
        self.uses, self.used, self.worth = uses, used, used + _DAY * math.log2(1 + uses)
        return 0

    def size(self) -> cython.Py_ssize_t:
        size: cython.Py_ssize_t = len(self.legacy) if self.donor is None else self.donor.nbytes
        if self.kept is not None and self.kept is not self.recording:
            size += self.kept.nbytes
        return _OVERHEAD + size + (0 if self.recording is None else self.recording.nbytes)


class Profiles:
    """Beyond `limit` bytes, those that were used least and longest ago are dropped."""

    def __init__(self, limit: int = DEFAULT_LIMIT) -> None:
        self.by_key: dict[Key, Profile] = {}
        self.limit, self.nbytes, self.dropped = limit, 0, 0
        self.resumed = 0  # threads that had a profile

    def copy(self) -> Profiles:
        """What is learned in the copy stays there. No thread may be adding to this one."""
        twin = Profiles(self.limit)
        profile: Profile
        for profile in self.by_key.values():
            same: Profile = Profile(profile.key, profile.uses, profile.used, profile.samples)
            same.kept, same.legacy = profile.run(), bytes(profile.learned())
            twin.add(same)
        return twin

    def add(self, profile: Profile) -> None:
        self.by_key[profile.key] = profile
        self.account(profile)

    def forget(self, key: Key) -> None:
        profile: Profile | None = self.by_key.pop(key, None)
        if profile is not None:
            self.nbytes -= profile.nbytes
            profile.nbytes, profile.legacy = 0, b""
            profile.donor = profile.kept = profile.recording = None

    def join(self, key: Key, thread: Thread, blend: Blend) -> Member:
        """Start `blend` from the profile, and have it add to that from now on."""
        profile: Profile = self.by_key.get(key) or Profile(key)
        profile.process, profile.cgroup = thread.process, thread.cgroup
        profile.note_use(profile.uses + 1, time.time())
        if profile.samples:
            self.resumed += 1
            profile.kept, profile.recording = profile.run(), None
            blend.inherit(Archive(profile.learned()))
            blend.follow(profile.kept)
        self.add(profile)
        return Member(self, profile, blend)

    def account(self, profile: Profile) -> cython.int:
        size: cython.Py_ssize_t = profile.size()
        self.nbytes += size - profile.nbytes
        profile.nbytes = size
        while self.by_key and (self.nbytes > self.limit or len(self.by_key) > MAX_PROFILES):
            least: Profile = next(iter(self.by_key.values()))
            for profile in self.by_key.values():
                least = profile if profile.worth < least.worth else least
            self.forget(least.key)
            self.dropped += 1
        return 0


class Member:
    """A thread that adds to its program's profile."""

    _profiles: Profiles
    _profile: Profile
    _blend: Predictor
    _track: Track | None

    def __init__(self, profiles: Profiles, profile: Profile, blend: Blend) -> None:
        self._profiles, self._profile, self._blend, self._track = profiles, profile, blend, Track()
        self.program = profile.key.program
        self._inherited = blend.experience - blend.samples

    def warm(self, depth: cython.int) -> cython.void:
        """As `Predictor.warm` does."""
        if depth == 0:
            prefetch_all(cython.cast(cython.p_void, self), cython.sizeof(Member))
        elif depth == 1:
            prefetch_all(cython.cast(cython.p_void, self._profile), cython.sizeof(Profile))
            prefetch_all(cython.cast(cython.p_void, self._track), cython.sizeof(Track))
        elif depth == 2 and self._track is not None:
            prefetch(self._track.values + self._track.length)

    def update(self) -> cython.Py_ssize_t:
        """After each of its samples. Returns the bytes that its own record takes."""
        profile, track = self._profile, self._track
        if not profile.nbytes:
            self._track = None
            return 0
        profile.changes += 1
        experience: cython.longlong = self._inherited + self._blend.samples
        if experience > profile.samples:
            profile.donor, profile.samples, profile.legacy = self._blend, experience, b""
        if track is not None:
            track.append(self._blend.outcome)
            if profile.recording is None or track.length > profile.recording.length:
                profile.recording = track
            elif (
                track.length > _LAGGING
                and track is not profile.recording
                and track is not profile.kept
            ):
                self._track = None
        if profile.size() != profile.nbytes:
            self._profiles.account(profile)
        return 0 if self._track is None else self._track.nbytes

    def leave(self) -> None:
        """The thread has ended, or has become another program's."""
        self._blend.follow(None)  # type: ignore[attr-defined]
        if self._profile.donor is self._blend:
            self._profile.legacy, self._profile.donor = bytes(self._profile.learned()), None
            self._profile.note_use(self._profile.uses, time.time())
