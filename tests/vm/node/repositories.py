"""apt repositories of stand-in drivers, with the vendors' package names and renames between branches."""

import hashlib
import random
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tests.vm.node.cache import cached, run
from tests.vm.node.modules import SOURCES, compiled, sources

INITIAL = "570.172.08"
INITIAL_PACKAGES = (
    "libnvidia-nscq-570",
    "libnvsdm-570",
    "nvidia-dkms-570-open",
    "nvidia-fabricmanager-570",
    "nvidia-imex-570",
    "nvidia-utils-570",
)
SAME_BRANCH = "570.195.03"
# DKMS compiles these two in the guest. For the others it copies a module that was compiled here.
NEXT_BRANCH = "580.65.06"
DOES_NOT_BUILD = "580.126.09"
DOES_NOT_LOAD = "580.126.20"
# Ubuntu's archive offers it too, under the names that NVIDIA's repository gave up at 590.
IN_BOTH_REPOSITORIES = "595.58.03"
LACKING = {"nvidia-imex": "580.82.07", "libnvidia-nscq": "580.95.05", "libnvsdm": "580.105.08"}
INITIAL_AMD, NEXT_AMD = "30.10.2", "30.20.1"
# The weight of each NVIDIA driver. A real one has hundreds of megabytes.
BALLAST_BYTES = 4_000_000

_AMD_PACKAGES = {INITIAL_AMD: "6.14.14.30100200-2226257.24.04", NEXT_AMD: "6.16.6.30200100-2255209.24.04"}
# A test that makes this named pipe holds dpkg in the middle of the module's postinst, until it writes to it.
GATE = "/run/postinst-gate"


@dataclass
class Package:
    name: str
    version: str
    files: dict[str, str | bytes] = field(default_factory=dict)
    scripts: dict[str, str] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)


def repositories() -> Path:
    versions = [INITIAL, SAME_BRANCH, DOES_NOT_LOAD, *LACKING.values(), IN_BOTH_REPOSITORIES]
    prebuilt = compiled(
        {version: _sources("nvidia", version) for version in versions}
        | {version: _sources("amdgpu", version) for version in map(_amd_module, _AMD_PACKAGES.values())}
    )

    def build(folder: Path) -> None:
        offered = [*versions, NEXT_BRANCH, DOES_NOT_BUILD]
        _publish(
            folder / "nvidia",
            "NVIDIA",
            [each for version in offered for each in _from_nvidia(version, prebuilt)],
        )
        _publish(
            folder / "ubuntu", "Ubuntu", _driver(IN_BOTH_REPOSITORIES, "0ubuntu0.24.04.1", "-595", prebuilt)
        )
        for release, version in _AMD_PACKAGES.items():
            _publish(folder / "amdgpu" / release / "ubuntu", "AMD", _from_amd(version, prebuilt))

    return cached("repositories", [Path(__file__), SOURCES, prebuilt], build)


def _from_nvidia(version: str, prebuilt: dict[str, bytes]) -> Iterator[Package]:
    branch = int(version[:3])
    yield from _driver(version, "0ubuntu1", f"-{branch}" if branch < 590 else "", prebuilt)
    for stem in ("nvidia-fabricmanager", "nvidia-imex", "libnvidia-nscq", "libnvsdm"):
        if LACKING.get(stem) != version:
            package = Package(
                f"{stem}-{branch}" if branch < 580 else stem, f"{version}-1", fields=_only_one(stem)
            )
            yield _with_service(package, stem) if stem.startswith("nvidia") else package


def _driver(version: str, revision: str, branch: str, prebuilt: dict[str, bytes]) -> Iterator[Package]:
    full = f"{version}-{revision}"
    files = {
        "usr/bin/nvidia-smi": _source("nvidia-smi", version),
        "usr/lib/nvidia/ballast": random.Random(version).randbytes(BALLAST_BYTES),
    }
    yield Package(f"nvidia-utils{branch}", full, files, fields=_only_one("nvidia-utils"))
    module = Package(f"nvidia-dkms{branch}-open", full, fields=_only_one("nvidia-dkms"))
    module.fields["Depends"] = f"dkms, nvidia-utils{branch} (= {full})"
    yield _with_module(module, "nvidia", version, _sources("nvidia", version), prebuilt.get(version))


def _from_amd(version: str, prebuilt: dict[str, bytes]) -> Iterator[Package]:
    loaded, build = _amd_module(version), version.partition("-")[2]
    yield Package("amdgpu-dkms-firmware", f"1:{version}")
    module = Package(
        "amdgpu-dkms", f"1:{version}", fields={"Depends": f"dkms, amdgpu-dkms-firmware (= 1:{version})"}
    )
    yield _with_module(module, "amdgpu", f"{loaded}-{build}", _sources("amdgpu", loaded), prebuilt[loaded])


def _amd_module(package_version: str) -> str:
    return package_version.partition("-")[0].rpartition(".")[0]


def _sources(module: str, version: str) -> dict[str, str]:
    return sources(
        module,
        version,
        {DOES_NOT_BUILD: "-DDOES_NOT_BUILD", DOES_NOT_LOAD: "-DDOES_NOT_LOAD"}.get(version, ""),
    )


def _with_module(package: Package, module: str, in_dkms: str, files: dict, prebuilt: bytes | None) -> Package:
    files["dkms.conf"] = (
        f"PACKAGE_NAME={module}\nPACKAGE_VERSION={in_dkms}\nAUTOINSTALL=yes\nCLEAN=true\n"
        f"BUILT_MODULE_NAME[0]={module}\nDEST_MODULE_LOCATION[0]=/updates/dkms\n"
    )
    if prebuilt:
        files["prebuilt"] = prebuilt
        files["dkms.conf"] += f"MAKE[0]='cp prebuilt {module}.ko'\n"
    package.files = {f"usr/src/{module}-{in_dkms}/{name}": content for name, content in files.items()}
    package.scripts = {
        "prerm": f"witness install\ndkms remove {module}/{in_dkms} --all || true",
        "preinst": "witness install",
        "postinst": f"[ ! -p {GATE} ] || {{ : >{GATE}.reached; read -r _ <{GATE}; }}\n"
        f"/usr/lib/dkms/common.postinst {module} {in_dkms}\nwitness installed",
    }
    return package


def _with_service(package: Package, service: str) -> Package:
    """Removing the package disables its service, and installing it enables nothing."""
    unit = f"[Service]\nExecStart=/usr/bin/{service}\n\n[Install]\nWantedBy=multi-user.target\n"
    package.files = {
        f"usr/bin/{service}": _source("daemon", package.version.partition("-")[0]),
        f"lib/systemd/system/{service}.service": unit,
    }
    package.scripts = {"prerm": f'[ "$1" != remove ] || systemctl disable {service}'}
    return package


def _only_one(stem: str) -> dict[str, str]:
    return dict.fromkeys(("Provides", "Conflicts", "Replaces"), f"{stem}-any")


def _source(name: str, version: str) -> str:
    return (SOURCES / name).read_text().replace("@VERSION@", version)


def _publish(folder: Path, origin: str, packages: Iterable[Package]) -> None:
    folder.mkdir(parents=True)
    write_index(folder, origin, [_pack(package, folder) for package in packages])


def write_index(folder: Path, origin: str, entries: list[str]) -> None:
    index = "\n".join(entries).encode()
    (folder / "Packages").write_bytes(index)
    (folder / "Release").write_text(
        f"Origin: {origin}\nLabel: {origin}\nDate: Mon, 01 Sep 2025 00:00:00 UTC\n"
        f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
    )


def _pack(package: Package, folder: Path) -> str:
    """Returns the package's entry in the index."""
    size = sum(map(len, package.files.values())) // 1024 + 1
    fields = {
        "Package": package.name,
        "Version": package.version,
        "Architecture": "amd64",
        "Installed-Size": size,
        **package.fields,
    }
    control = "".join(f"{name}: {value}\n" for name, value in fields.items())
    control += "Maintainer: gpurefit\nDescription: a stand-in\n"
    scripts = {f"DEBIAN/{name}": f"#!/bin/sh\nset -e\n{text}\n" for name, text in package.scripts.items()}
    archive = folder / f"{package.name}_{package.version.rpartition(':')[2]}_amd64.deb"
    with tempfile.TemporaryDirectory() as tree:
        for name, content in (package.files | scripts | {"DEBIAN/control": control}).items():
            path, data = Path(tree, name), content.encode() if isinstance(content, str) else content
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        Path(tree).chmod(0o755)
        # The same package has the same bytes, so that the disks that hold it need not be built again.
        run(
            "env",
            "SOURCE_DATE_EPOCH=1756684800",
            "dpkg-deb",
            "--root-owner-group",
            "-Znone",
            "-b",
            tree,
            archive,
        )
    return index_entry(control, archive)


def index_entry(control: str, archive: Path) -> str:
    data = archive.read_bytes()
    digest = hashlib.sha256(data).hexdigest()
    return f"{control}Filename: ./{archive.name}\nSize: {len(data)}\nSHA256: {digest}\n"
