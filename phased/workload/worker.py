"""The classification worker: a process of its own, which the daemon starts."""

import sys

from phased.perf import privileges


def main() -> None:
    privileges.minimise()
    for _ in sys.stdin.buffer:  # ends with the daemon
        pass


if __name__ == "__main__":
    main()
