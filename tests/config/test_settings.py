import contextlib
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from phased.config.settings import SPECS, load
from phased.errors import PhasedError


@pytest.fixture
def config(tmp_path):
    def write(text="", encoding="utf-8"):
        (tmp_path / "p.toml").write_bytes(text.encode(encoding))
        return tmp_path / "p.toml"

    return write


def test_the_default_file_may_be_absent_but_not_unreadable(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "phased.config.settings.DEFAULT_CONFIG", default := tmp_path / "phased.toml"
    )
    assert load({}, None, {}).exclude == ()
    default.mkdir()  # which not even root can read
    with pytest.raises(PhasedError, match=r"cannot read .*\n.*--config /dev/null"):
        load({}, None, {})
    assert load({}, Path("/dev/null"), {}).exclude == ()


def test_options_beat_variables_which_beat_the_file(config):
    file = config('horizon = 2\npredictor = "last"\nhost = "a"\nmetric = ["ipc", "mpki"]')
    settings = load({"horizon": "4"}, file, {"PHASED_HORIZON": "3", "PHASED_PREDICTOR": "smm"})
    assert (settings.horizon, settings.predictor, settings.host) == (4, "smm", "a")
    assert settings.metric == ("ipc", "mpki")


def test_a_file_means_the_same_however_it_is_saved_or_spelled(config):
    clean = 'group_by = "unit"\nmetric = ["ipc"]\nclassify = false\nmax = ["ipc=4"]\n'
    typed = 'Group-By = "Unit"\r\nmetric = "ipc"\r\nclassify = "no"\r\n[max]\r\nipc = 4.0\r\n'
    assert load({}, config(typed, "utf-8-sig"), {}) == load({}, config(clean), {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('# mqt\n\nmqt = "x"', r"p.toml:3: there is no setting mqt\.\nDid you mean mqtt\?"),
        ('\npredictor = "smn"', r"p.toml:2: predictor cannot be 'smn'.*Did you mean smm\?"),
        ("horizon = 1.5", "horizon cannot be '1.5': give a whole number from 1"),
        ("max = nan", "max cannot be 'nan'"),
        ('listen = "localhost"', "give HOST:PORT"),
        ('host = "a/#"', "without /"),
        ('mqtt = "http://x"', "give mqtt://HOST"),
        ('mqtt = "mqtt://x:99999"', "out of range"),
        ('[mqtt]\nurl = "x"', "p.toml:1: mqtt takes a plain value"),
        ("predictor = smm", r"not TOML.*line 1"),
    ],
)
def test_a_mistake_is_refused_with_its_place(config, text, message):
    with pytest.raises(PhasedError, match=message):
        load({}, config(text), {})


def test_a_password_in_the_url_is_refused_and_not_repeated(config):
    with pytest.raises(PhasedError, match="mqtt_password_file") as raised:
        load({"mqtt": "mqtt://me:hunter2@broker"}, config(), {})
    assert "hunter2" not in str(raised.value)


def test_variables(config):
    others = {"PHASED_TEST_DATA": "x", "PHASED_PORT": "tcp://10.0.0.1:80", "PHASED_MQTT": ""}
    assert load({}, config(), {"PHASED_PID": "1, 2", **others}).pid == (1, 2)
    with pytest.raises(PhasedError, match=r"PHASED_LISTN names no setting.\n.*PHASED_LISTEN"):
        load({}, config(), {"PHASED_LISTN": "off"})


@pytest.mark.parametrize(
    ("text", "address"),
    [("80", ("127.0.0.1", 80)), (":80", ("127.0.0.1", 80)), ("[::]:1", ("::", 1)), ("off", None)],
)
def test_an_address_is_loopback_unless_another_is_named(config, text, address):
    assert load({"listen": text}, config(), {}).listen == address


def test_every_setting_is_an_option_and_is_documented():
    help = subprocess.check_output([sys.executable, "-m", "phased", "run", "--help"], text=True)
    page = Path("docs/configuration.md").read_text()
    for name in SPECS:
        assert f"--{name.replace('_', '-')} " in help
        assert f"| `{name}` |" in page


def test_exclusions_add_up(config):
    settings = load({"exclude": ["c"]}, config('exclude = ["a"]'), {"PHASED_EXCLUDE": "b"})
    assert settings.exclude == ("a", "b", "c")


@pytest.mark.parametrize("name", ["mqtt", "record", "replay", "listen", "duration", "record_limit"])
@pytest.mark.parametrize("off", ["false", '"off"', '"No"', '"none"'])
def test_off_is_off_and_on_is_no_name(config, name, off):
    assert getattr(load({}, config(f"{name} = {off}"), {}), name) is None
    for on in ("true", '"on"'):
        with pytest.raises(PhasedError, match=f"{name} cannot be"):
            load({}, config(f"{name} = {on}"), {})


@pytest.mark.parametrize("name", SPECS)
def test_no_setting_takes_a_boolean_for_text(config, name):
    for word in ("true", "false"):
        with contextlib.suppress(PhasedError):
            assert isinstance(getattr(load({}, config(f"{name} = {word}"), {}), name), bool | None)


@pytest.mark.parametrize(
    "host", ["[]", "[ ]", "0", "[0]", "0x0", "0.0", "*", "<broadcast>", " [] "]
)
def test_only_an_explicit_address_is_every_address(config, host):
    with pytest.raises(PhasedError, match="give HOST:PORT"):
        load({"listen": f"{host}:1234"}, config(), {})


def test_no_password_is_repeated_or_accepted_whatever_it_holds(config):
    rng = random.Random(0)
    for _ in range(500):
        password = "".join(rng.choices(["hunter", "4711", *"/:#?@[]% \udcff"], k=rng.randrange(6)))
        url = rng.choice(["mqtt://me:{}@broker", "me:{}@broker:1883", "mqtt://broker?password={}"])
        with pytest.raises(PhasedError) as raised:
            load({"mqtt": url.format(password)}, config(), {})
        assert not re.search("hunter|4711", str(raised.value))


@pytest.mark.parametrize(
    ("text", "size"), [("500M", 500 << 20), ("1.5 GiB", 3 << 29), ("64kb", 1 << 16)]
)
def test_sizes(config, text, size):
    assert load({"record_limit": text}, config(), {}).record_limit == size


def test_an_event_s_commas_do_not_part_a_variable(config):
    event = "cpu/event=0x3c,umask=1/"
    metrics = ("a/b", f"{event}/cycles", f"cycles/{event}", "ipc")
    variables = {"PHASED_METRIC": ",".join(metrics), "PHASED_MAX": f"a/b=3,c/d=2,{metrics[2]}=1"}
    settings = load({}, config(), variables)
    assert (settings.metric, settings.max) == (metrics, (("a/b", 3), ("c/d", 2), (metrics[2], 1)))


@pytest.mark.parametrize(
    ("arguments", "variables", "text", "message"),
    [
        ([b"--mqtt", b"127.0.0.1:1", b"--mqtt-user", b"\xff"], {}, "", "--mqtt-user cannot be"),
        ([b"--mqtt", b"mqtt://\xff@127.0.0.1:1"], {}, "", "--mqtt cannot be"),
        ([b"--metric", b"\xff/cycles"], {}, "", "unknown event"),
        ([], {"WATCHDOG_USEC": "x"}, "", "WATCHDOG_USEC cannot be 'x'"),
        ([], {}, "max = " + "[" * 5000, "nests too deeply"),
        (["--config", "/dev/zero"], {}, "", "over 1 MiB"),
        ([], {}, 'exclude = ["units:a"]', "Did you mean unit:?"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_odd_input_gets_a_message(config, arguments, variables, text, message):
    command = [sys.executable, "-m", "phased", "run", "--config", config(text), "--listen", "off"]
    done = subprocess.run(
        [*command, "--duration", "0.1", *arguments], env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr[:8]) == (1, "phased: ")
    assert message in done.stderr
