"""Host memory for a store that `setup_dummy` sets up."""

import mmap
from operator import index

from .. import _convert

# Memory lasts until it is freed, whatever becomes of the allocator that gave it.
_mappings: dict[int, mmap.mmap] = {}


class MooncakeHostMemAllocator:
    """Gives zeroed, page-aligned shared memory. Any other memory serves a store as well."""

    def alloc(self, size: int, /) -> int:
        try:
            mapping = mmap.mmap(-1, index(size))
        except (OSError, OverflowError) as error:
            raise RuntimeError(f"cannot allocate {size} bytes: {error}; give a size above 0 that fits") from None
        address = _convert.address(mapping)
        _mappings[address] = mapping
        return address

    def free(self, ptr: int, /) -> int:
        """Gives 0, or -1 for an address that `alloc` did not give. Unregister the memory first."""
        mapping = _mappings.pop(index(ptr), None)
        if mapping is None:
            return -1
        mapping.close()
        return 0
