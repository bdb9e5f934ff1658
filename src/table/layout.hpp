// A table's memory: [header][hazard slots][a record a client][buckets][hint array].
// Layout version 1 ends after the buckets. It has no room to grow, so it stays as it is.
#pragma once

#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/detail/table/table_core.hpp>

#include <cstddef>
#include <cstdint>

namespace bufmap::detail {

inline constexpr Format kTableFormat{magic("bufmapTB"), 2};
inline constexpr Format kBareTableFormat{kTableFormat.magic, 1};

struct TableHeader {
  Stamp stamp;
  std::uint64_t capacity;
  std::uint64_t max_clients;
  std::uint64_t seed;
  std::uint64_t checksum;  // It covers the three fields above, which decide where entries lie.
  ClientSlots::Hint free_slot;
  HintArray::Flag hints_in_use;

  // These are described in admission.hpp. Any value of the last two is correct.
  alignas(kLineBytes) Atomic<std::uint64_t> granted;
  Atomic<std::uint64_t> return_period;
  Atomic<std::uint64_t> inserts_at_revocation;
};

static_assert(sizeof(TableHeader) == 256 && offsetof(TableHeader, capacity) == 16 &&
              offsetof(TableHeader, free_slot) == 48 && offsetof(TableHeader, granted) == 128);

// One client can keep this many nodes from being either free or an entry.
inline constexpr std::size_t kGarbagePerClient = 2;

}  // namespace bufmap::detail
