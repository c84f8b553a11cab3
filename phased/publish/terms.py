"""What a broker allows on a connection."""

from dataclasses import dataclass, replace
from typing import Self

from paho.mqtt.client import MQTTv5, MQTTv311
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.properties import Properties

# A PUBLISH's type, length, topic length, packet id and message expiry, at their longest.
_HEADER_BYTES = 1 + 4 + 2 + 2 + 6
_AMPLE_BYTES = 1 << 20  # a limit that ticks do not reach is not worth a mention


@dataclass(frozen=True)
class Terms:
    """The defaults are what phased asks for."""

    protocol: MQTTProtocolVersion = MQTTv5
    qos: int = 1
    retain: bool = True
    wildcards: bool = True
    packet_size: int = (1 << 28) - 1
    receive_maximum: int = 20  # messages that may await their acknowledgement

    @property
    def tells_refusals(self) -> bool:
        """Whether the broker says so when it refuses a message."""
        return self.protocol == MQTTv5 and self.qos > 0

    def conceding(self, reason: str) -> Self:
        """Without what the broker has refused a CONNECT for, if that can be done without."""
        match reason:
            case "Unsupported protocol version":
                return replace(self, protocol=MQTTv311)
            case "Retain not supported":
                return replace(self, retain=False)
            case "QoS not supported":
                return replace(self, qos=0)
        return self

    def within(self, connack: Properties) -> Self:
        """With the limits that the broker states when it accepts (MQTT 5, section 3.2.2.3)."""
        return replace(
            self,
            qos=min(self.qos, getattr(connack, "MaximumQoS", 1)),
            retain=self.retain and bool(getattr(connack, "RetainAvailable", True)),
            wildcards=bool(getattr(connack, "WildcardSubscriptionAvailable", True)),
            packet_size=min(self.packet_size, getattr(connack, "MaximumPacketSize", 1 << 32)),
            receive_maximum=min(self.receive_maximum, getattr(connack, "ReceiveMaximum", 1 << 16)),
        )

    def spell(self, topic: str) -> str:
        """NATS, which speaks 3.1.1, ends the connection at a dot or a space in a topic."""
        return topic if self.protocol == MQTTv5 else topic.replace(".", "%2E").replace(" ", "%20")

    def room(self, topic: str) -> int:
        """The longest payload on that topic, in bytes."""
        return self.packet_size - _HEADER_BYTES - len(self.spell(topic).encode())

    def restrictions(self) -> str:
        """In words, such as "MQTT 3.1.1, no retained messages". Empty if there are none."""
        found = {
            "MQTT 3.1.1": self.protocol != MQTTv5,
            "QoS 0 only": not self.qos,
            "no retained messages": not self.retain,
            "no wildcards": not self.wildcards,
            f"packets of at most {self.packet_size:,} bytes": self.packet_size < _AMPLE_BYTES,
        }
        return ", ".join(text for text, holds in found.items() if holds)
