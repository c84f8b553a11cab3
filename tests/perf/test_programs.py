"""A program's name holds no part of its command line but a script or a module."""

import os

import pytest

from phased.perf.programs import identify


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("python3 -u /srv/app.py --token secret", "python3 app.py"),
        ("python3 -m http.server secret", "python3 http.server"),
        ("java -Dkey=secret -jar shop.jar", "java shop.jar"),
        ("python3 -Sc secret.py", "python3"),
        ("bash -lc secret.sh", "bash"),
        ("node -p secret.js", "node"),
        ("perl -ne print(secret.pl", "perl"),
        ("awk /secret/{a.b}", "awk"),
        ("php -d password=secret.1 index.php", "php"),
        ("ruby --login secret.key app.rb", "ruby"),
        ("mysqld --password secret.py", "mysqld"),
    ],
)
def test_only_a_script_s_name_is_shown(tmp_path, command, shown):
    words, process = command.split(), tmp_path / "7"
    process.mkdir()
    (tmp_path / words[0]).touch()
    (process / "exe").symlink_to(tmp_path / words[0])
    (process / "cwd").symlink_to("/srv")
    (process / "status").write_text("Uid:\t33\t33\t33\t33\n")
    (process / "cmdline").write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))
    assert identify(7, str(tmp_path)).startswith(f"{shown}@33#")
