#!/bin/sh
# `make install` and `make uninstall`, which set PREFIX, UNITDIR, DESTDIR, PYTHON and PACKAGE.
set -eu
umask 022
home=$PREFIX/lib/phased
users=${UNITDIR%/systemd/system}/sysusers.d/phased.conf
units=$(cd systemd && echo *.service)

fail() {
    echo "make $action: $*" >&2
    exit 1
}

# Only an installation into the running system concerns its service manager.
is_managed() {
    [ -z "$DESTDIR" ] && [ -d /run/systemd/system ]
}

manager() {
    if is_managed; then systemctl "$@"; fi
}

check_python() {
    python=$("$PYTHON" -c 'import os, sys; print(os.path.realpath(sys.executable))') ||
        fail "$PYTHON does not run. Name another: make install PYTHON=/path/to/python3"
    case $python in /home/* | /root/*)
        fail "the service cannot see $python, in a home folder. Use PYTHON=/usr/bin/python3."
    esac
    "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        fail "$python is older than 3.11, or lacks venv (on Debian: apt install python3-venv)."
}

# Built aside and then moved into place, so that a failure leaves the installed version as it was.
install_program() {
    new=$DESTDIR$home.new
    trap 'rm -rf "$new"' EXIT
    "$python" -m venv --clear "$new"
    if [ -z "$PACKAGE" ]; then
        # From a copy, or a build as root would leave root's files in the clone.
        PACKAGE=$new/source
        mkdir "$PACKAGE"
        tar -c --exclude='*.so' phased pyproject.toml setup.py README.md | tar -x -C "$PACKAGE"
    fi
    "$new/bin/python" -m pip install --quiet "$PACKAGE"
    rm -rf "$new/source"
    find "$new/bin" -type f -delete # scripts that name the folder in which they were built
    rm -rf "$DESTDIR$home"
    mv "$new" "$DESTDIR$home"
    printf '%s\n' "#!$home/bin/python -I" 'from phased.cli.main import main' 'main()' |
        install -D /dev/stdin "$DESTDIR$PREFIX/bin/phased"
}

install_service() {
    mkdir -p "$DESTDIR$UNITDIR" "$DESTDIR/etc/phased"
    for unit in $units; do
        sed "s|/usr/local/bin/|$PREFIX/bin/|" "systemd/$unit" >"$DESTDIR$UNITDIR/$unit"
    done
    settings=$DESTDIR/etc/phased/phased.toml password=$DESTDIR/etc/phased/mqtt-password
    [ -e "$settings" ] || install -m 644 systemd/phased.toml "$settings"
    [ -e "$password" ] || install -m 600 /dev/null "$password"
    install -D -m 644 systemd/phased.sysusers "$DESTDIR$users"
    if is_managed; then systemd-sysusers "$users"; fi
    manager daemon-reload
    manager try-restart $units
}

uninstall() {
    for unit in $units; do
        if [ -e "$DESTDIR$UNITDIR/$unit" ]; then manager disable --now --no-reload "$unit"; fi
        rm -f "$DESTDIR$UNITDIR/$unit"
    done
    rm -rf "$DESTDIR$home" "$DESTDIR$PREFIX/bin/phased" "$DESTDIR$users"
    manager daemon-reload
}

action=$1
case $PREFIX in *[!A-Za-z0-9/._+-]* | [!/]*)
    fail "PREFIX goes into a unit file, so it must be an absolute path without spaces: $PREFIX"
esac
[ -n "$DESTDIR" ] || [ "$(id -u)" = 0 ] || fail "this needs root: sudo make $action"
[ ! -e "$DESTDIR$home" ] || [ -e "$DESTDIR$home/pyvenv.cfg" ] ||
    fail "$DESTDIR$home is not an installation of phased. Move it away, or choose another PREFIX."

if [ "$action" = install ]; then
    check_python
    install_program
    install_service
    echo "Installed. To start it now and at every boot: sudo systemctl enable --now phased"
else
    uninstall
    echo "Removed. The settings in /etc/phased, the models in /var/lib/phased and their user are kept."
fi
