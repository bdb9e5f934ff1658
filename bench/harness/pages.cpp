#include "harness/pages.hpp"

#include "memory/mapping.hpp"
#include "os/procfs.hpp"

#include <malloc.h>
#include <sys/prctl.h>

#include <cerrno>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>

namespace bufmap::bench {
namespace {

std::size_t memory_in_use(const char* kind) {
  return detail::procfs::number("/proc/self/smaps_rollup", kind).value_or(0) * 1024;
}

}  // namespace

void forbid_huge_pages() {
  // EINVAL is harmless: a kernel that lacks this call has no transparent huge pages.
  if (prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) != 0 && errno != EINVAL) {
    throw std::system_error(errno, std::generic_category(), "cannot turn huge pages off");
  }
}

void collapse_into_huge_pages() {
  const std::size_t huge = detail::transparent_huge_page_bytes();
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::string mode, offset, device, inode;
    fields >> std::hex >> start >> dash >> end >> mode >> offset >> device >> inode;
    if (mode != "rw-p" || inode != "0") {
      continue;
    }
    // We collapse one page at a time, since the kernel may give up on a range at its first failure.
    for (start = (start + huge - 1) / huge * huge; start + huge <= end; start += huge) {
      detail::collapse({reinterpret_cast<std::byte*>(start), huge});
    }
  }
  // The unaligned ends of each mapping stay in small pages, so we allow for them.
  const std::size_t small = memory_in_use("Anonymous:") - memory_in_use("AnonHugePages:");
  if (small > memory_in_use("Anonymous:") / 4 + 16 * huge) {
    throw std::runtime_error("the kernel left " + std::to_string(small >> 20) +
                             " MiB in small pages; --pages huge needs Linux 6.1 and free memory");
  }
}

std::size_t resident_bytes() {
  malloc_trim(0);
  return memory_in_use("Anonymous:");
}

}  // namespace bufmap::bench
