#!/bin/sh
# Usage: send.sh NAME PART
# Prints a further part of what collect.sh has gathered. The first is part 0.
set -eu
export LC_ALL=C
. ./shared/parcel.sh

case ${2:-} in
'' | 0?* | *[!0-9]*) echo "the part's number is missing or malformed" >&2 && exit 2 ;;
esac
send_part "$2"
