#!/bin/sh
# Usage: enter.sh COMMAND [ARG...]
# Runs COMMAND on the host, from a privileged hostPID pod. What it writes to descriptor 3 becomes the
# container's termination message.
set -eu

refuse() {
    echo "$2" >&2
    exit "$1"
}

# A pod can start late, or again after the reboot it caused. It may act only on the boot it was made for.
guard() {
    case ${GPUREFIT_BOOT_ID:-} in
    '' | *[!0-9a-f-]*) refuse 2 "GPUREFIT_BOOT_ID is missing or malformed" ;;
    esac
    # Too many digits would overflow the comparison below.
    case ${GPUREFIT_EXPIRES:-} in
    '' | *[!0-9]* | ?????????????*) refuse 2 "GPUREFIT_EXPIRES is missing or malformed" ;;
    esac
    read -r boot_id </proc/sys/kernel/random/boot_id || refuse 1 "cannot read the boot ID"
    [ "$boot_id" = "$GPUREFIT_BOOT_ID" ] || refuse 75 "boot ID changed"
    now=$(date +%s) || refuse 1 "cannot read the clock"
    [ "$now" -le "$GPUREFIT_EXPIRES" ] || refuse 76 "expired"
}

[ $# -gt 0 ] || refuse 2 "no host command given"
guard

# Both belong to the image, so find them before the host's PATH and mounts take over.
nsenter=$(command -v nsenter) || refuse 1 "the image has no nsenter"
exec 3>/dev/termination-log

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# Short options, because busybox has no --all.
exec "$nsenter" -t 1 -m -u -i -n -p -- "$@"
