# What a collection gathers leaves the host as a tar file, in base64, through the logs of one or more pods.
# A kubelet rotates a log at 10 MiB by default, and serves only the newest file.
part_bytes=4194304
parcels=/var/lib/gpurefit/evidence

die() {
    echo "$*" >&2
    exit 1
}

case ${1:-} in
'' | *[!0-9a-f]*) echo "the collection's name is missing or malformed" >&2 && exit 2 ;;
esac
parcel=$parcels/$1.tar

# Prints one part and removes the file after the last. The label keeps the part apart from any warning.
send_part() {
    [ -f "$parcel" ] || die "the collection is no longer on the host"
    size=$(wc -c <"$parcel")
    tail -c "+$(($1 * part_bytes + 1))" "$parcel" | head -c "$part_bytes" | base64 -w 4096 | sed 's/^/data=/'
    printf 'size=%s\nsha256=%s\n' "$size" "$(sha256sum <"$parcel" | head -c 64)" >&3
    [ "$size" -gt $((($1 + 1) * part_bytes)) ] || rm -f "$parcel"
}
