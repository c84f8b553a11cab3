"""A certificate authority, made with the steps that `man mosquitto-tls` gives."""

import subprocess
from pathlib import Path

from tools.machines.debian import program

_NEW_KEY = ["-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


class Authority:
    """Its certificate has no key usage, which RFC 5280 asks for and strict verification demands."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.certificate = folder / "ca.crt"
        files = ["-keyout", "ca.key", "-out", self.certificate]
        self._openssl("req", "-x509", *_NEW_KEY, "-extensions", "v3_ca", "-subj", "/CN=CA", *files)

    def issue(self, name: str, address: str | None = None, days: int = 30) -> tuple[Path, Path]:
        """A certificate and its key. Without an IP `address`, it has only a common name."""
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        names = ["-addext", f"subjectAltName=DNS:{name},IP:{address}"] if address else []
        request = ["-subj", f"/CN={name}", *names, "-keyout", key, "-out", "request"]
        self._openssl("req", "-new", *_NEW_KEY, *request)
        signer = ["-CA", self.certificate, "-CAkey", "ca.key", "-CAcreateserial"]
        terms = ["-days", str(days), "-copy_extensions", "copy"]
        self._openssl("x509", "-req", "-in", "request", *signer, *terms, "-out", certificate)
        return certificate, key

    def _openssl(self, *arguments: str | Path) -> None:
        command = [program("openssl"), *arguments]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True)
