"""The MQTT topics."""

from urllib.parse import quote

REPEAT_SECONDS = 1  # between statuses, on a broker that gives new subscribers no retained one


def status_topic(host: str) -> str:
    return f"phased/{host}/status"


def forecast_topic(host: str, metric: str) -> str:
    """A ratio's slash adds a level; a file's event names may even hold wildcards."""
    return f"phased/{host}/forecast/{quote(metric, safe='/:=,')}"


def cpu_topic(host: str, metric: str) -> str:
    return f"phased/{host}/cpu/{quote(metric, safe='/:=,')}"


def workload_topic(host: str) -> str:
    return f"phased/{host}/workload"


def classes_topic(host: str) -> str:
    return f"phased/{host}/classes"


def code_phase_topic(host: str) -> str:
    return f"phased/{host}/code_phase"


def doctor_topic(host: str) -> str:
    return f"phased/{host}/doctor"


def canonical(topic: str) -> str:
    """The same for all spellings of a topic: 3.1.1 has escapes, and RabbitMQ slashes for dots."""
    return topic.replace("%20", " ").replace("%2E", "/").replace(".", "/")
