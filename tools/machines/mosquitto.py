"""A real Mosquitto on loopback."""

import getpass
import subprocess
from collections.abc import Mapping
from pathlib import Path

from paho.mqtt.client import MQTTv5

from tools.machines.broker import BrokerServer
from tools.machines.cache import PROJECT
from tools.machines.certificates import Authority
from tools.machines.debian import program
from tools.machines.server import LOOPBACK

SHIPPED = PROJECT / "deploy/mosquitto"


class Mosquitto(BrokerServer):
    """`passwords` maps users to passwords and shuts out all others; `acl` is an ACL file's text.

    With `tls`, its certificate is from `authority`, and valid for 127.0.0.1 and localhost. The
    remaining keywords are lines of mosquitto.conf, such as `max_qos=0`.
    """

    protocol = MQTTv5

    def __init__(
        self,
        *,
        port: int | None = None,
        passwords: Mapping[str, str] | None = None,
        acl: str | None = None,
        tls: bool = False,
        tcp_nodelay: bool = True,
        **more: object,
    ) -> None:
        super().__init__(port)
        settings: dict[str, object] = {
            "listener": f"{self.port} {LOOPBACK}",
            "user": getpass.getuser(),  # or root would turn into a user who cannot read the folder
            "allow_anonymous": "false" if passwords else "true",
            "set_tcp_nodelay": "true" if tcp_nodelay else "false",
        }
        if passwords:
            text = "".join(f"{user}:{password}\n" for user, password in passwords.items())
            settings["password_file"] = file = self._write("passwords", text)
            subprocess.run([program("mosquitto_passwd"), "-U", file], check=True)
        if acl is not None:
            settings["acl_file"] = self._write("acl", acl)
        if tls:
            self.authority = Authority(self.folder)
            settings["cafile"] = self.ca = self.authority.certificate
            settings["certfile"], settings["keyfile"] = self.authority.issue("localhost", LOOPBACK)
        self._write("mosquitto.conf", "".join(f"{k} {v}\n" for k, v in (settings | more).items()))

    @classmethod
    def shipped(cls, passwords: Mapping[str, str]) -> "Mosquitto":
        """One with the configuration and the ACL in deploy/."""
        broker = cls(passwords=passwords, acl=(SHIPPED / "phased.acl").read_text())
        settings = (SHIPPED / "phased.conf").read_text().replace(" 1883 ", f" {broker.port} ")
        settings = settings.replace("/etc/mosquitto/phased.", f"{broker.folder}/")
        broker._write("mosquitto.conf", f"user {getpass.getuser()}\n{settings}")
        return broker

    def command(self) -> list[str | Path]:
        return [program("mosquitto"), "-c", self.folder / "mosquitto.conf"]

    def _write(self, name: str, text: str) -> str:
        (self.folder / name).touch(0o600)
        (self.folder / name).write_text(text)
        return str(self.folder / name)
