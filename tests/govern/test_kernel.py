"""The unit under a real systemd, on a real kernel's acpi-cpufreq, in an emulated machine."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.machines import Unavailable, program
from tools.machines.cache import CACHE, PROJECT, cached, digest
from tools.machines.guest import Guest, kernel, precompile, python_version, system

HERE = Path(__file__).with_name("guest")
LIBRARIES = ("msgspec", "numpy", "paho-mqtt", "prometheus-client", "typer")
TOP, CAPPED = 3_000_000, 1_500_000

pytestmark = [pytest.mark.timeout(600), pytest.mark.exhaustive]


class WithPStates(Guest):
    def command(self):
        table = self.folder / "pstates.aml"
        compiler = [program("iasl", "acpica-tools"), "-p", table, HERE / "pstates.asl"]
        subprocess.run(compiler, check=True, capture_output=True)
        return [*super().command(), "-acpitable", f"file={table}"]

    def expect(self, *limits):
        """Wait for policy0 and policy1 to read so."""
        status, seen = self.attempt(f"""
            for try in $(seq 300); do
                seen=$(echo $(cat /sys/devices/system/cpu/cpufreq/policy?/scaling_max_freq))
                [ "$seen" = "{" ".join(map(str, limits))}" ] && exit
                sleep 0.1
            done
            echo $seen; journalctl -u phased-govern -o cat; exit 1
        """)
        assert not status, seen


def libraries(version, site):
    def fetch(root):
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        pip += ["--only-binary=:all:", f"--python-version={version}", f"--target={root / site}"]
        pip += ["--platform=manylinux2014_x86_64", *LIBRARIES]
        if (done := subprocess.run(pip, capture_output=True, text=True)).returncode:
            raise Unavailable(f"pip could not fetch the guest's wheels: {done.stderr.strip()}")
        precompile(root, version)

    return cached(f"wheels-govern-{digest(LIBRARIES, version)}", fetch)


def driver():
    """The module from the package that the guest's kernel came in."""
    image = kernel("amd64")
    found = next(p for p in CACHE.glob("linux-image-*/boot/vmlinuz-*") if p.samefile(image))
    return next(found.parents[1].rglob("acpi-cpufreq.ko*"))


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    root, own = system("amd64", "systemd", "mosquitto"), tmp_path_factory.mktemp("guest")
    version = python_version(root)
    site = f"usr/local/lib/python{version}/dist-packages"
    if version != "{}.{}".format(*sys.version_info) or platform.machine() != "x86_64":
        raise Unavailable(f"the guest needs modules that are compiled for its Python {version}")
    shutil.copytree(PROJECT / "phased", own / site / "phased")
    shutil.copytree(PROJECT / "systemd", own / "etc/systemd/system")
    shutil.copy(HERE / "forecaster.py", own)
    shutil.copy(driver(), own / "driver.ko")
    precompile(own, version)
    layers = [root, libraries(version, site), own]
    with WithPStates("amd64", layers, cpus=2, systemd=True) as guest:
        guest.run("""
            insmod /driver.ko
            # Only a cooling device that is made after the driver can limit the frequency.
            echo cpu0 >/sys/bus/cpu/drivers/processor/unbind
            echo cpu0 >/sys/bus/cpu/drivers/processor/bind
            mkdir -p /usr/local/bin /etc/phased
            printf '#!/bin/sh\\nexec python3 -m phased "$@"\\n' >/usr/local/bin/phased
            chmod 755 /usr/local/bin/phased
            printf 'mqtt = "127.0.0.1"\\nhost = "box"\\n' >/etc/phased/phased.toml
            # An emulated CPU on a busy host can stand still for longer than the watchdog allows.
            mkdir /etc/systemd/system/phased-govern.service.d
            cd /etc/systemd/system/phased-govern.service.d
            printf '[Service]\\nWatchdogSec=60\\nRestart=no\\nExecStart=\\n' >test.conf
            # With this budget, a policy is at its lowest frequency whether or not it stalls.
            echo 'ExecStart=/usr/local/bin/phased govern run --apply --slowdown 100' >>test.conf
            echo 1500000 | tee /sys/devices/system/cpu/cpufreq/policy?/scaling_min_freq
            systemctl daemon-reload
            mosquitto -d
            python3 /forecaster.py &
        """)
        yield guest


@pytest.fixture
def guest(booted):
    booted.run("""
        touch /tmp/go
        systemctl start phased-govern || { journalctl -u phased-govern; exit 1; }
    """)
    booted.expect(CAPPED, CAPPED)
    return booted


def set_limit(guest, khz):
    guest.run(f"echo {khz} >/sys/devices/system/cpu/cpufreq/policy0/scaling_max_freq")


def test_a_thermal_limit_passes_and_the_administrators_stays(guest):
    cooling = "/sys/devices/system/cpu/cpu0/firmware_node/thermal_cooling/cur_state"
    guest.run(f"echo 3 >{cooling}")  # 40% of the top frequency, for the whole package
    guest.run("sleep 1.5; rm /tmp/go; until ! ls /run/phased-govern/*; do sleep 0.2; done")
    guest.expect(CAPPED, CAPPED)  # by the heat alone, and no lower than the floor
    guest.run(f"sleep 1.5; echo 0 >{cooling}")
    guest.expect(TOP, TOP)

    guest.run("touch /tmp/go")
    guest.expect(CAPPED, CAPPED)
    set_limit(guest, 2_400_000)
    guest.run("sleep 0.5")
    guest.expect(CAPPED, CAPPED)
    guest.run("rm /tmp/go")
    guest.expect(2_400_000, TOP)
    set_limit(guest, TOP)


def test_a_thermal_limit_that_is_there_at_the_start_does_not_stay(guest):
    cooling = "/sys/devices/system/cpu/cpu0/firmware_node/thermal_cooling/cur_state"
    guest.run(f"systemctl stop phased-govern; echo 1 >{cooling}")
    guest.expect(2_400_000, 2_400_000)
    guest.run(f"""
        systemctl start phased-govern
        until journalctl -u phased-govern | grep -q 'left alone'; do sleep 0.2; done
        sleep 1; echo 0 >{cooling}
    """)
    guest.expect(CAPPED, CAPPED)
    guest.run("systemctl stop phased-govern")
    guest.expect(TOP, TOP)
    assert "policies were capped" in guest.run("journalctl -u phased-govern")


def test_a_cpu_that_goes_offline_capped_is_restored_when_it_returns(guest):
    guest.run("""
        cd /sys/devices/system/cpu
        until [ -e /run/phased-govern/policy1.json ] && echo 0 >cpu1/online && sleep 0.5 &&
            [ -e /run/phased-govern/policy1.json ]
        do echo 1 >cpu1/online; sleep 0.2; done
        rm /tmp/go
        until journalctl -u phased-govern | grep -q 'resource busy'; do sleep 0.2; done
        echo 1 >cpu1/online
    """)
    guest.expect(TOP, TOP)


def test_systemd_restores_the_limits_after_a_kill(guest):
    guest.run("""
        pid=$(systemctl show phased-govern --value -p MainPID)
        grep -q 'CapEff:.0*$' /proc/$pid/status
        capped() { [ -e /run/phased-govern/policy0.json ]; }
        # A stop makes the next forecasts stale, which lifts the caps: stop it only while capped.
        until capped && kill -STOP $pid && sleep 0.1 && capped
        do kill -CONT $pid; sleep 0.2; done
        kill -KILL $pid
        until systemctl is-failed phased-govern; do sleep 0.2; done
    """)
    guest.expect(TOP, TOP)
    assert "policy0: restored the limit of 3000 MHz" in guest.run("journalctl -u phased-govern")
    assert guest.run("ls /run/phased-govern") == ""
