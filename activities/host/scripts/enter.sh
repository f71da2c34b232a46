#!/bin/sh
# Usage: enter.sh COMMAND [ARG...]
# Runs COMMAND on the host, from a privileged hostPID pod. What it writes to descriptor 3 becomes the
# container's termination message.
set -eu
. ./shared/guard.sh

[ $# -gt 0 ] || refuse 2 "no host command given"
guard

# Both belong to the image, so find them before the host's PATH and mounts take over.
nsenter=$(command -v nsenter) || refuse 1 "the image has no nsenter"
exec 3>/dev/termination-log

export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# Short options, because busybox has no --all.
exec "$nsenter" -t 1 -m -u -i -n -p -- "$@"
