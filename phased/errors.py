"""The one exception that reaches users, and safe display of text that is not ours."""


class PhasedError(Exception):
    """A fault that the user can fix. The message names the cause and the way out."""


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
