// The SLRU's shared memory: this header, then the banks, then the pages.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/owner.hpp>
#include <bufmap/detail/os/stamp.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

#include "slru/bank.hpp"
#include "storage/binding.hpp"

namespace bufmap::detail {

struct alignas(kLineBytes) SlruHeader {
  static constexpr Format kFormat{magic("bm-slru "), 3};
  // It has no tie, and a counted reader had no lock of the kernel's.
  static constexpr Format kVersion2{kFormat.magic, 2};
  static constexpr Format kVersion1{kFormat.magic, 1};
  static constexpr std::size_t kPathBytes = 4096;

  std::span<SlruBank> banks() noexcept {
    return {reinterpret_cast<SlruBank*>(this + 1), buffers / SlruBank::kWays};
  }

  Stamp stamp;
  std::uint64_t buffers;
  std::uint32_t page_size;
  std::uint32_t scratch;
  Atomic<std::uint64_t> first_page;  // Those before it have been truncated away.
  char directory[kPathBytes];        // Absolute, as clients may have other working directories.

  // Version 1 has zeros here.
  CacheIdentity identity;
  Owner editor;             // Whoever is converting the layout, or changing `directory`.
  std::uint32_t read_only;  // The directory was so at creation, and no client may write.

  CacheTie tie;  // Version 2 has zeros here.
};
static_assert(sizeof(SlruHeader) == 4224 && offsetof(SlruHeader, identity) == 4136);

// Converts the banks of version 1 where they lie, for the header's editor. It fails with busy while
// a client of that version is in a call or holds a page, and it may be repeated after a death.
// Version 2 gets only a new stamp.
Status convert_version1(SlruHeader& header) noexcept;

}  // namespace bufmap::detail
