#!/bin/sh
# Usage: identify.sh
# Writes each GPU's address, UUID, serial and firmware to descriptor 3. Changes nothing.
set -eu
export LC_ALL=C
. ./shared/identity.sh
. ./shared/survey.sh

identities >&3
