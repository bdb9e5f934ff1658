// Where the parts of a pool lie in its memory, in layout version 2:
//
//   [header][client slots][client records][descriptors][I/O state][mapping][..][pages][..]
//
// A pool is exactly as large as in version 1, so that one of those can be converted where it lies.
// The pages start wherever their address is aligned for direct I/O. That leaves a gap before them
// and one after, and the control block and the replacement policy's area each take the first gap
// that has room.
#pragma once

#include <bufmap/detail/os/client_slots.hpp>
#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/detail/sync/compact_lock.hpp>
#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/pool.hpp>

#include <cstddef>
#include <cstdint>

#include "memory/cache_identity.hpp"
#include "pool/client_record.hpp"
#include "pool/io_state.hpp"
#include "pool/move_gate.hpp"
#include "pool/replacement.hpp"
#include "storage/page_size.hpp"

namespace bufmap::detail::pool {

using Config = BufferPool::Config;

inline constexpr Format kFormat{magic("bufmpool"), 2};

// The configuration as it is stored, in both versions.
struct StoredConfig {
  static StoredConfig of(const Config& config) noexcept {
    StoredConfig stored{config.buffers,   config.max_clients, config.page_size,
                        config.hot_after, config.seed,        0};
    stored.checksum = stored.expected_checksum();
    return stored;
  }
  Config config() const noexcept { return {buffers, max_clients, page_size, hot_after, seed}; }
  std::uint64_t expected_checksum() const noexcept {
    return hash(Key{buffers, max_clients << 32 | hot_after, page_size}, seed);
  }

  std::uint64_t buffers, max_clients;
  std::uint32_t page_size, hot_after;
  std::uint64_t seed, checksum;
};

// What a pool of version 1 held and had done when its conversion began. Otherwise it is zeros.
struct Version1Summary {
  std::uint64_t used, dirty, hits, reads, writes, evictions, retries;
  std::uint32_t has_unsynced_writes, writes_lost;
};

// The first 64 bytes are as in version 1, which left the next 64 zero.
struct Header {
  // Its conversion may still be under way.
  bool is_version2() const noexcept {
    const bool raised = stamp.check(kFormat) == Status::ok;
    fence(acquire);  // Pairs with the fence in Conversion::convert().
    return raised;
  }

  Stamp stamp;
  StoredConfig config;
  std::uint32_t unused;
  Atomic<std::uint32_t> abandoned;  // Not zero once a client has died with holds.

  CacheIdentity identity;
  Atomic<std::uint32_t> active;  // The buffers from this one on are retired.
  std::uint32_t pages_shift;     // How far the pages lie before their place in version 1.
  Owner converter;               // For these three, see version1.cpp.
  ClientSlots::Hint converter_hint;
  Atomic<std::uint64_t> conversion_step;  // Zero once the pool is ready.

  alignas(kLineBytes) Version1Summary version1;
  ClientSlots::Hint client_hint;
  Atomic<std::uint64_t> block_stride;  // It goes with `active`: see Shared::set_active().
};

struct Control {
  alignas(kLineBytes) MoveGate moves;
  alignas(kLineBytes) CompactLock reservation;  // See eviction.hpp.
  CompactLock resizing;
  Atomic<std::uint32_t> reading_ahead;
  IoControl io;
};

static_assert(sizeof(StoredConfig) == 40 && sizeof(Version1Summary) == 64);
static_assert(sizeof(Header) == 2 * kLineBytes && offsetof(Header, identity) == 64);
static_assert(sizeof(Control) <= 11 * kLineBytes && sizeof(BufferIo) == 32);
static_assert(2 * BufferPool::kMaxPins <= kPinsFull / kPin);
static_assert(HazardSlots::kMaxSlots <= kSharersFull / kSharer);

// The offsets of version 1, which still decide a pool's size.
struct Version1Layout {
  static constexpr std::size_t kControlBytes = 35 * kLineBytes;

  // `buffer_bytes` is what each buffer has beside its page and its share of the mapping. Only the
  // benchmarks' designs need more than a line.
  Version1Layout(const Config& config, std::size_t map_bytes,
                 std::size_t buffer_bytes = kLineBytes) noexcept
      : records(kControlBytes + HazardSlots::bytes(config.max_clients)),
        descriptors(records + config.max_clients * kLineBytes),
        page_alignment(direct_io_alignment(config.page_size)),
        pages(align_up(descriptors + config.buffers * buffer_bytes + map_bytes, page_alignment)),
        end(pages + config.buffers * config.page_size) {}

  // The shift that aligns the pages of a pool at `base`.
  std::uint32_t shift_at(const std::byte* base) const noexcept {
    return static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(base) % page_alignment);
  }

  std::size_t records, descriptors, page_alignment, pages, end;
};

struct Layout {
  Layout(const Config& config, const Version1Layout& outline, std::size_t descriptor_bytes,
         std::size_t size_of_map, std::size_t pages_shift) noexcept
      : records(sizeof(Header) + HazardSlots::bytes(config.max_clients)),
        descriptors(records + config.max_clients * sizeof(ClientRecord)),
        io(descriptors + config.buffers * descriptor_bytes),
        map(align_up(io + config.buffers * sizeof(BufferIo), kLineBytes)),
        map_bytes(size_of_map),
        replacement_bytes(align_up(Replacement::bytes(config.buffers), kLineBytes)),
        pages(outline.pages - pages_shift),
        end(outline.end) {
    std::size_t before = align_up(map + map_bytes, kLineBytes), after = end - pages_shift;
    const auto place = [&](std::size_t bytes) {
      std::size_t& gap = before + bytes <= pages ? before : after;
      return (gap += bytes) - bytes;
    };
    replacement = place(replacement_bytes);
    control = place(sizeof(Control));
    BUFMAP_ASSERT(before <= pages && after <= end);
  }

  std::size_t records, descriptors, io, map, map_bytes, replacement_bytes, pages, end;
  std::size_t replacement, control;
};

}  // namespace bufmap::detail::pool
