"""Watching a daemon that runs inside a guest."""

import time

from tools.machines import Scrape

# A busy thread that waits, stopped, for the test to let it run.
SPIN = """
printf '#!/bin/sh\\nkill -STOP $$\\nwhile :; do :; done\\n' >/tmp/spin
chmod 755 /tmp/spin
"""


class GuestDaemon:
    def __init__(self, guest, log="cat /tmp/log", port=10910):
        self.guest, self._log, self._port = guest, log, port

    @property
    def log(self):
        return self.guest.run(self._log)

    def start(self, arguments="", prefix=""):
        self.pid = int(self.guest.run(f"{prefix} phased run {arguments} >/tmp/log 2>&1 & echo $!"))
        return self.scrape_until(lambda scrape: True, alive=f"kill -0 {self.pid}")

    def scrape_until(self, condition, alive="true", timeout=120):
        deadline = time.monotonic() + timeout
        fetch = f"{alive} || exit 99; sleep 0.3; wget -q -O - http://127.0.0.1:{self._port}/metrics"
        while True:
            status, text = self.guest.attempt(fetch)
            if not status and condition(scrape := Scrape(text)):
                return scrape
            assert status != 99, f"the daemon ended:\n{self.log}"
            assert time.monotonic() < deadline, f"{text}\n{self.log}"

    def fresh_scrape(self):
        """One that holds everything so far: a snapshot lasts a second."""
        self.guest.run("sleep 1.2")
        return self.scrape_until(lambda scrape: True)

    def capabilities(self, pid):
        """The process's permitted and effective sets, as numbers of capabilities."""
        status = self.guest.run(f"grep -E '^Cap(Prm|Eff)' /proc/{pid}/status").split()
        return [{bit for bit in range(64) if int(mask, 16) >> bit & 1} for mask in status[1::2]]
