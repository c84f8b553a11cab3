import pytest

from phased.doctor.findings import Roots


@pytest.fixture
def tree(tmp_path):
    """`tree({"proc/cpuinfo": text})` writes those files, and returns their roots."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return Roots(tmp_path / "proc", tmp_path / "sys", tmp_path / "run")

    return write


@pytest.fixture
def expect():
    """`expect(findings, ("failure", "part of its summary or fix"), ...)`, with none left over."""

    def check(findings, *wanted):
        findings = list(findings)
        assert [f.verdict for f in findings] == [verdict for verdict, _ in wanted], findings
        for finding, (verdict, text) in zip(findings, wanted, strict=True):
            assert text in f"{finding.summary}\n{finding.fix}"
            assert bool(finding.fix) == (verdict in ("warning", "failure")), finding

    return check
