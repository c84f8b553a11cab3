"""Real programs, servers and guests for tests and benchmarks. Nothing is installed on the host."""

from tools.machines.broker import Message, Subscriber
from tools.machines.cache import Unavailable
from tools.machines.daemon import Daemon
from tools.machines.debian import program, unpack
from tools.machines.mosquitto import Mosquitto
from tools.machines.nats import Nats
from tools.machines.prometheus import Prometheus, Scrape
from tools.machines.rabbitmq import RabbitMQ
from tools.machines.server import free_port, wait_for

__all__ = [
    "Daemon",
    "Message",
    "Mosquitto",
    "Nats",
    "Prometheus",
    "RabbitMQ",
    "Scrape",
    "Subscriber",
    "Unavailable",
    "free_port",
    "program",
    "unpack",
    "wait_for",
]
