"""A real RabbitMQ on loopback, with its MQTT plugin."""

import os
from pathlib import Path
from typing import Literal

from paho.mqtt.client import MQTTv5

from tools.machines import conda
from tools.machines.broker import BrokerServer
from tools.machines.debian import environment, unpack
from tools.machines.server import LOOPBACK, free_port

_ERLANG_LOOPBACK = "{" + LOOPBACK.replace(".", ",") + "}"


class RabbitMQ(BrokerServer):
    """conda-forge's version 4, which speaks MQTT 5, or else Debian's 3, which hangs up on it."""

    def __init__(self, major: Literal[3, 4] = 4) -> None:
        variables = {"LANG": "C.UTF-8"}
        if major == 4:
            prefix, self.protocol = conda.install("rabbitmq-server=4"), MQTTv5
        else:
            root = unpack("rabbitmq-server")
            prefix = root / "usr"
            variables |= environment(root)
        super().__init__(env=variables)
        # `erl` is a script that looks where it was meant to be installed. This does what it would.
        erlang = next(place for p in (prefix, Path("/usr")) for place in p.glob("lib/erlang/erts*"))
        (self.folder / "erl").symlink_to(erlang / "bin/erlexec")
        (self.folder / "plugins").write_text("[rabbitmq_mqtt].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = {LOOPBACK}:{self.port}\n"
        )
        self._epmd = erlang / "bin/epmd"
        self._server = max(prefix.glob("lib/rabbitmq/**/sbin/rabbitmq-server"))
        variables |= {
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "ROOTDIR": str(erlang.parent),
            "BINDIR": str(erlang / "bin"),
            "EMU": "beam",
            "PROGNAME": "erl",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(free_port()),
            # One scheduler that does not spin, and no listener for other nodes off loopback.
            "ERL_FLAGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none "
            f"-kernel inet_dist_use_interface {_ERLANG_LOOPBACK}",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": os.devnull,
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
        }

    def command(self) -> list[str | Path]:
        """Erlang's name server starts first, or RabbitMQ would start one that outlives it."""
        return ["sh", "-c", '"$0" & exec "$1"', self._epmd, self._server]

    def ready(self) -> bool:
        return "Server startup complete" in self.stdout

    @property
    def log(self) -> str:
        return self.stdout + self.stderr
