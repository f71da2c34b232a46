"""Dynamic resource allocation: the devices that nodes offer, and the claims on them."""

from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from models.cluster.base import KubeObject, Shared, Slim, at
from models.cluster.node import Taint


class AllocatedDevice(Slim):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None


class DeviceRequest(Slim):
    exact_class: str = at("exactly.deviceClassName", "")
    device_class_name: str = ""
    """Where v1beta1 and the entries of `firstAvailable` have it."""
    first_available: tuple["DeviceRequest", ...] = ()

    @property
    def classes(self) -> list[str]:
        return [each.exact_class or each.device_class_name for each in self.first_available or (self,)]


class ResourceClaim(KubeObject):
    requests: Shared[DeviceRequest] = at("spec.devices.requests", ())
    devices: tuple[AllocatedDevice, ...] = at("status.allocation.devices.results", ())


def _attribute(*names: str) -> Any:
    """The first of these that the device has. v1beta1 keeps them under `basic`."""
    paths = [AliasPath(*under, "attributes", name, "string") for name in names for under in ((), ("basic",))]
    return Field(default="", validation_alias=AliasChoices(*paths))


class Device(Slim):
    name: str = ""
    taints: tuple[Taint, ...] = ()
    basic_taints: tuple[Taint, ...] = at("basic.taints", ())
    """Where v1beta1 has them."""
    gpu_uuid: str = _attribute("parentUUID", "uuid")
    """For a MIG device, that of its GPU."""
    pci: str = _attribute("resource.kubernetes.io/pciBusID", "pciBusID", "pcieBusID", "pciAddr")
    product: str = _attribute("productName")

    @property
    def all_taints(self) -> tuple[Taint, ...]:
        return self.taints + self.basic_taints

    @property
    def usable(self) -> bool:
        """A taint with the effect `None` only informs."""
        return not any(taint.effect in ("NoSchedule", "NoExecute") for taint in self.all_taints)


class ResourceSlice(KubeObject):
    driver: str = at("spec.driver", "")
    node_name: str = at("spec.nodeName", "")
    pool: str = at("spec.pool.name", "")
    generation: int = at("spec.pool.generation", 0)
    slices_in_pool: int = at("spec.pool.resourceSliceCount", 1)
    devices: tuple[Device, ...] | None = at("spec.devices")


class DeviceClass(KubeObject):
    extended_resource: str | None = at("spec.extendedResourceName")
