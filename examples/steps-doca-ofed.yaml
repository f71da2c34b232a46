# Part of a policy: NVIDIA's DOCA-OFED drivers, as a step on an Ubuntu host.
# UNTRIED: these commands have never run. Try them on one node by hand first.
#
# The host has doca-ofed already, from NVIDIA's online repository, whose URL names the release.
# A spec then says: steps: [{name: doca-ofed, version: "3.2.1"}]
steps:
  doca-ofed:
    # Prints the installed release, but only if the loaded mlx5_core is the one that DKMS built from it.
    read:
      - sh
      - -ec
      - |
        loaded=$(cat /sys/module/mlx5_core/version 2>/dev/null) || exit 0
        [ "$loaded" = "$(modinfo -F version mlx5_core)" ] || exit 0
        dpkg-query -W -f '${Version}\n' doca-ofed | cut -d - -f 1
    apply: &install
      - sh
      - -ec
      - |
        export DEBIAN_FRONTEND=noninteractive
        # A kernel step before this one names the kernel that will boot.
        kernel=$(cat /run/gpurefit/next-kernel 2>/dev/null || uname -r)
        sed -E -i "s@/doca/[^/ ]+/(ubuntu)@/doca/$1/\1@" /etc/apt/sources.list.d/doca.list
        # Only a priority over 1000 lets apt go back to an older release.
        printf 'Package: *\nPin: origin linux.mellanox.com\nPin-Priority: 1001\n' >/etc/apt/preferences.d/doca
        apt-get update -o APT::Update::Error-Mode=any
        apt-get install -y --allow-downgrades -o DPkg::Lock::Timeout=600 doca-ofed mlnx-ofed-kernel-dkms
        # The GPU driver's old module may fail here, so ask for the module that matters.
        dkms autoinstall -k "$kernel" || true
        dkms status -m mlnx-ofed-kernel -k "$kernel" | grep ': installed'
        update-initramfs -u -k "$kernel"
      - doca-ofed
    undo: *install
    allowedVersions: ["3.*"]
    timeout: 45m
