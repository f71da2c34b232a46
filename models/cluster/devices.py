"""Dynamic resource allocation: the devices that nodes offer, and the claims on them."""

from models.cluster.base import KubeObject, Slim, at


class AllocatedDevice(Slim):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None


class ResourceClaim(KubeObject):
    devices: tuple[AllocatedDevice, ...] = at("status.allocation.devices.results", ())


class Device(Slim):
    name: str = ""


class ResourceSlice(KubeObject):
    driver: str = at("spec.driver", "")
    node_name: str = at("spec.nodeName", "")
    pool: str = at("spec.pool.name", "")
    generation: int = at("spec.pool.generation", 0)
    slices_in_pool: int = at("spec.pool.resourceSliceCount", 1)
    devices: tuple[Device, ...] | None = at("spec.devices")


class DeviceClass(KubeObject):
    extended_resource: str | None = at("spec.extendedResourceName")
