"""`phased run` as a child process, on a loopback port of its own."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tools.machines.prometheus import Scrape, get
from tools.machines.server import LOOPBACK, Server


class Daemon(Server):
    """`phased run ARGUMENTS`, untouched by the machine's own settings.

    `env` adds variables, `prefix` is a command to run it under, such as `prlimit --nofile=64`,
    `phased` names another installation, and the remaining keywords go to `subprocess.Popen`.
    """

    def __init__(
        self,
        *arguments: object,
        port: int | None = None,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        phased: Sequence[str] = (sys.executable, "-m", "phased"),
        **popen: Any,
    ) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PHASED_")}
        super().__init__(port, env=inherited, **popen)
        inherited.pop("STATE_DIRECTORY", None)
        inherited |= {"XDG_STATE_HOME": str(self.folder), **(env or {})}
        self.url = f"http://{LOOPBACK}:{self.port}/metrics"
        (self.folder / "phased.toml").touch()
        # Of an option given twice the last counts, so `arguments` can override these.
        own = ["--config", self.folder / "phased.toml", "--listen", f"{LOOPBACK}:{self.port}"]
        self._command = [*prefix, *phased, "run", *map(str, [*own, *arguments])]

    def command(self) -> list[str]:
        return self._command

    def ready(self) -> bool:
        try:
            return bool(self.scrape().samples)
        except OSError:
            return False

    def scrape(self) -> Scrape:
        return Scrape(get(self.port, "/metrics"))

    def scrape_until(self, condition: Callable[[Scrape], object], timeout: float = 30) -> Scrape:
        """The first scrape that meets `condition`."""
        return self.until(lambda: s if condition(s := self.scrape()) else None, "a scrape", timeout)
