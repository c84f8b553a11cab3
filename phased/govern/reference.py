"""The speed that a thread gets without a cap, against which its slowdown counts.

sysfs does not say. acpi-cpufreq's top step stands for all of turbo, and `cpuinfo_max_freq` is the
turbo of a single busy core. So the cap is lifted now and then, and the speed is measured.
"""

import cython

# Seconds.
_CALIBRATION = cython.declare(cython.double, 0.075)  # long enough for the cap's end to take effect
_SOON = cython.declare(cython.double, 2)  # to the next calibration, if the speed is not sysfs's
_LATER = cython.declare(cython.double, 8)
_SHORTEST_SAMPLE = cython.declare(cython.double, 0.002)

_TOLERANCE = cython.declare(cython.double, 1.02)
_SLOWEST, _FASTEST = cython.declare(cython.double, 0.3), cython.declare(cython.double, 2)
_BUSY = cython.declare(cython.double, 0.9)  # a governor may run less than this slowly anyway


@cython.final
@cython.cclass
class ReferenceSpeed:
    speed = cython.declare(cython.double, visibility="readonly")
    calibrating = cython.declare(cython.bint, visibility="readonly")  # the cap must be lifted
    due = cython.declare(cython.bint, visibility="readonly")  # call `calibrate` when it suits
    _peak: cython.double
    _age: cython.double  # seconds since the calibration began

    def __init__(self) -> None:
        self.speed, self.calibrating = 1, True

    def calibrate(self) -> None:
        self.calibrating, self.due, self._peak, self._age = True, False, 0, 0

    def observe(self, speed: cython.double, seconds: cython.double, load: cython.double) -> None:
        self._age += seconds / load
        if seconds >= _SHORTEST_SAMPLE and speed > 0:
            speed = min(max(speed, _SLOWEST), _FASTEST)
            self._peak = max(self._peak, speed, 0.0 if load >= _BUSY else min(self.speed, 1.0))
            if speed > _TOLERANCE * self.speed:
                self.speed = speed
        if self.calibrating and self._age >= _CALIBRATION:
            self.calibrating, self.speed = False, self._peak or self.speed
        nominal: cython.bint = 1 / _TOLERANCE < self.speed < _TOLERANCE
        self.due = self._age >= (_LATER if nominal else _SOON)
