// Liveness through the file behind a named segment, which works across containers and boots.
//
// Before a process signs a slot in the segment, it read-locks the byte of the file whose offset is
// its name. The lock belongs to an open file description that only a mapping keeps alive, and
// fork() does not copy that mapping. So the kernel drops the lock exactly when the process's memory
// goes, whatever descriptors it closes and whatever children it leaves.
//
// A child that is forked while its parent takes the lock shares it. The parent then looks alive for
// as long as that child is, which is safe.
#pragma once

#include <bufmap/memory.hpp>

#include <cstdint>

namespace bufmap::detail {

// Records that `memory` maps the file, and keeps a descriptor of its own for it. If there is none
// to be had, the memory is treated like any other.
void register_shared_file(Memory memory, int descriptor) noexcept;
// Accepts memory that was never registered.
void unregister_shared_file(Memory memory) noexcept;

// Where the registered mapping that contains `shared` begins, or null if there is none.
const std::byte* shared_file_start(const void* shared) noexcept;

// A descriptor of the registered file behind `shared`, which stays the registry's, or -1.
int shared_file_descriptor(const void* shared) noexcept;

// Whether the caller now holds the lock of its `name` on a registered file behind `shared`.
bool lock_shared_file(const void* shared, std::uint64_t name) noexcept;

}  // namespace bufmap::detail
