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
