// The page sizes that the caches and their files accept, and what direct I/O asks of such pages.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>

#include <cstddef>

#include "os/errors.hpp"

namespace bufmap::detail {

// GCC makes std::has_single_bit a call into another library, which costs an attach a page fault.
constexpr bool is_page_size(std::size_t bytes) noexcept {
  return (bytes & (bytes - 1)) == 0 && bytes >= 512 && bytes <= 65536;
}

// The alignment in memory that direct I/O of such pages needs on any device that takes them.
constexpr std::size_t direct_io_alignment(std::size_t page_size) noexcept {
  return page_size < 4096 ? page_size : 4096;
}

// The result is null when memory is short. Freeing it keeps errno.
inline Private<std::byte> allocate_for_direct_io(std::size_t bytes,
                                                 std::size_t page_size) noexcept {
  const auto free_pages = [](std::byte* pages) {
    const SavedErrno saved;
    std::free(pages);
  };
  return {static_cast<std::byte*>(allocate_private(bytes, direct_io_alignment(page_size))),
          free_pages};
}

}  // namespace bufmap::detail
