"""`make vm` builds all that the tests of the real node need."""

import sys

from lab.errors import LabError
from tests.vm.node.cache import CACHE, require_tools
from tests.vm.node.disks import disks
from tests.vm.node.images import small_images, worker_image
from tests.vm.node.kernels import disks_with_grub

try:
    require_tools()
    for build in (disks, disks_with_grub, small_images, worker_image):
        build()
except LabError as error:
    sys.exit(f"error: {error}")
print(f"The real node is ready in {CACHE}")
