// What a pool or an SLRU keeps in its header to know whether it may still write to its files.
//
// Its pages are stale if its segment has counted a crash since it was created: see segment_use.hpp.
// In memory that is no segment's file, it is never stale and never moved.
#pragma once

#include <bufmap/status.hpp>

#include <atomic>
#include <cstdint>

namespace bufmap::detail {

// An odd number that no other call gives.
std::uint64_t draw_random() noexcept;

// The boot in which `shared` is used. Zero if that is unknown, or the memory cannot outlast one.
std::uint32_t boot_of(const void* shared) noexcept;

struct Admission {
  std::uint64_t id;      // The same for a copy of the structure.
  std::uint64_t number;  // Not zero, and no other structure's, not even a copy's.
  bool in_recorded_segment = false;
};

// All zeros is valid, and stands for a structure that release 0.1 created.
class CacheIdentity {
 public:
  // For a structure that is being created, where it will stay.
  BUFMAP_API void reset() noexcept;

  bool is_stale() const noexcept;
  // For a client that attaches. Fails with Status::stale.
  Result<Admission> admit() noexcept;

  // Whether the segment's file is in another directory than at the last reset() or settle(). A path
  // that the structure has stored may then be the original's.
  bool has_moved() const noexcept;
  void settle() noexcept;

 private:
  std::atomic<std::uint64_t> random_;  // Zero until the first client.
  // As in a UseRecord. A process that cannot see that record goes by what the others left here.
  std::atomic<std::uint64_t> crashes_, file_, directory_;
};
static_assert(sizeof(CacheIdentity) == 32);

}  // namespace bufmap::detail
