"""Process names as the values of labels."""

from phased.errors import printable

OTHER = "other"  # the group of those that found no room
HIDDEN = "hidden"  # every name, where /proc keeps them from other users


def label(text: str) -> str:
    """Texts that look alike once spelled out get one value, so group by this and not by `text`."""
    return r"\x6fther" if text == OTHER else printable(text)
