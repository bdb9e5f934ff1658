// The room that this process's control groups leave it, in version 1 or 2.
//
// A limit holds for a group and all below it, so each group from ours up to the root of the mount
// is read. Those above that root are hidden, as in a container. Every answer is SIZE_MAX where no
// limit can be seen.
#pragma once

#include <cstddef>

namespace bufmap::detail::cgroup {

// The bytes that can be allocated before a group's out-of-memory killer runs, given that the system
// has `swap` bytes of free swap. Cached files count as room, since the kernel reclaims them.
std::size_t memory_room(std::size_t swap) noexcept;

// The bytes of pooled huge pages of that size that can be touched without SIGBUS.
std::size_t huge_page_room(std::size_t page_bytes) noexcept;

// The whole CPUs that the tightest quota can keep busy, and at least one.
std::size_t cpu_quota() noexcept;

}  // namespace bufmap::detail::cgroup
