"""The exceptions that reach users, and safe display of text that is not ours."""


class PhasedError(Exception):
    """A fault that the user can fix. `str` gives its `cause`, and its `fix` on the next line.

    Both are whole sentences. A message that is given in one piece has its cause on its first line.
    """

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n{fix}" if fix else cause)
        self.cause, _, self.fix = (cause, "", fix) if fix else cause.partition("\n")


class PortTakenError(PhasedError):
    """Another program listens at the address."""


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
