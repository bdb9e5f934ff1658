// Getting memory from the kernel, and asking what was really given.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>
#include <bufmap/memory.hpp>

namespace bufmap::detail {

struct MapOptions {
  bool huge_pages = false;
  bool reserved_huge_pages = false;  // Only the kernel's pool will do, not transparent ones.
  // Only transparent ones will do, and only for memory that would be allocated anyway.
  bool no_extra_memory = false;
  bool read_only = false;
  bool first_touch = false;  // No page is allocated before it is used.
  bool shared = true;        // Forks see it. Private memory takes none of the kernel's pool.
};

// False if the kernel says that RAM and swap, or what this process's cgroups allow of them, cannot
// hold `bytes` more. Reserving them anyway would call the out-of-memory killer instead of failing.
bool fits_in_memory(std::size_t bytes);

Result<Mapping> map_anonymous(std::size_t bytes, const MapOptions& options);
Result<Mapping> map_file(int descriptor, std::size_t bytes, const MapOptions& options);

// Turns what it can of populated memory into transparent huge pages.
void collapse(Memory memory);

// Allocates what it can of unallocated memory in transparent huge pages, and changes no byte.
void fill_with_transparent_huge_pages(Memory memory);

// Gives the system's pages that lie wholly within `memory` back to it. Their contents are lost.
Status discard(Memory memory);
// Allocates such pages again, as populate() does, but in transparent huge pages where it can.
Status refill(Memory memory);

// Whether a read of such a page can raise SIGBUS, because others may have used up what backs it.
bool is_backed_by_quota(Memory memory);

// Leaves a cache's pages out of this process's core dumps, unless the host has asked for them.
void leave_out_of_dumps(Memory pages);

// As mincore(), which would call every page resident in a file that the caller may not write.
BUFMAP_API bool find_resident(Memory pages, unsigned char* resident);

// A read allocates a page of shared memory and leaves it clean. Private memory needs a write.
enum class Fault { read, write };

// Allocates each page, so that using it later raises no SIGBUS, and changes no byte. `absent` is
// how much of `memory` may still need allocating.
BUFMAP_API Status populate(Memory memory, std::size_t absent, Fault fault);
inline Status populate(Memory memory) { return populate(memory, memory.size(), Fault::write); }

// How this process maps some memory. Without /proc it looks like shared memory in small pages.
struct Backing {
  Memory pages;                    // The whole pages that overlap it. Transparent ones are split.
  std::size_t largest_page_bytes;  // Transparent ones count.
  std::size_t huge_bytes;          // How much of it is in huge pages of either kind.
  bool pooled;                     // Some of it is in huge pages from the kernel's pool.
  bool has_file;                   // Some of it is a file's, on a mounted file system.
  Fault allocated_by;
};
BUFMAP_API Backing backing_of(Memory memory);

// The size of an ordinary page, if the kernel has no transparent huge pages.
BUFMAP_API std::size_t transparent_huge_page_bytes();
// False if the kernel has none, or they are turned off for the system. collapse() ignores that.
bool allows_transparent_huge_pages();

}  // namespace bufmap::detail
