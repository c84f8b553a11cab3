"""A real NATS server on loopback, with its MQTT 3.1.1 listener."""

from pathlib import Path

from tools.machines.broker import BrokerServer
from tools.machines.debian import program
from tools.machines.server import LOOPBACK, free_port


class Nats(BrokerServer):
    """`settings` are further lines of its configuration."""

    def __init__(self, settings: str = "") -> None:
        super().__init__()
        (self.folder / "nats.conf").write_text(
            f'server_name: test\nlisten: "{LOOPBACK}:{free_port()}"\n'
            f'jetstream {{ store_dir: "{self.folder}" }}\n'
            f'mqtt {{ listen: "{LOOPBACK}:{self.port}" }}\n{settings}\n'
        )

    def command(self) -> list[str | Path]:
        return [program("nats-server"), "-c", self.folder / "nats.conf"]
