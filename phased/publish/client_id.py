"""MQTT client ids. A broker keeps one connection for each, and ends the older."""

import os
from dataclasses import replace

from phased.config.settings import Settings


def generate() -> str:
    """Every broker must accept an id of up to 23 letters and digits."""
    return f"phased{os.urandom(8).hex()}"


def beside_daemon(settings: Settings) -> Settings:
    """For a program that shares the daemon's settings, and must not take its connection."""
    if not settings.mqtt_client_id:
        return settings
    return replace(settings, mqtt_client_id=f"{settings.mqtt_client_id}-{os.urandom(3).hex()}")
