// Where the parts of a pool lie in its memory, in layout version 3:
//
//   [header][client slots][client records][descriptors][I/O state][mapping][..][pages][..][host]
//
// A pool is exactly as large as in the earlier versions, so that one of those can be converted
// where it lies. The pages start wherever their address is aligned for direct I/O. That leaves a
// gap before them and one after, for the control block, the replacement policy's area, the dirty
// set, the extents, the hints and a part of the overflow. The host's bytes, which no earlier
// version had, follow all that.
#pragma once

#include <bufmap/detail/os/client_slots.hpp>
#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/pool.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "memory/cache_identity.hpp"
#include "pool/client_record.hpp"
#include "pool/dirty_set.hpp"
#include "pool/extent.hpp"
#include "pool/io_state.hpp"
#include "pool/move.hpp"
#include "pool/overflow.hpp"
#include "pool/read_budget.hpp"
#include "pool/replacement.hpp"
#include "pool/signed_lock.hpp"
#include "storage/binding.hpp"
#include "storage/page_size.hpp"

namespace bufmap::detail::pool {

using Config = BufferPool::Config;

inline constexpr Format kFormat{magic("bufmpool"), 3};

// The configuration as it is stored, in every version.
struct StoredConfig {
  static StoredConfig of(const Config& config) noexcept {
    const std::uint64_t counts = config.max_clients | std::uint64_t{config.host_bytes} << 32;
    StoredConfig stored{config.buffers, counts, config.page_size, config.hot_after, config.seed, 0};
    stored.checksum = stored.expected_checksum();
    return stored;
  }
  Config config() const noexcept {
    const auto host_bytes = static_cast<std::uint32_t>(counts >> 32);
    return {buffers, static_cast<std::uint32_t>(counts), page_size, hot_after, seed, host_bytes};
  }
  std::uint64_t expected_checksum() const noexcept {
    return hash(Key{buffers | counts >> 32 << 32, counts << 32 | hot_after, page_size}, seed);
  }

  std::uint64_t buffers;
  std::uint64_t counts;  // The most clients, below the host's bytes for each buffer.
  std::uint32_t page_size, hot_after;
  std::uint64_t seed, checksum;
};

// What a pool of version 1 held and had done when its conversion began. Otherwise it is zeros.
struct Version1Summary {
  std::uint64_t used, dirty, hits, reads, writes, evictions, retries;
  std::uint32_t has_unsynced_writes, writes_lost;
};

// What the control block of version 2 knew, when its conversion began.
struct Version2Summary {
  std::uint64_t syncs_begun, sync_evicted, sync_durable;
  std::uint32_t has_unrepaired_sync, writes_lost, hooks;
};

// Each earlier version left zero what a later one added.
struct Header {
  std::uint32_t version() const noexcept {
    std::uint32_t found = kFormat.version;
    while (found > 1 && stamp.check({kFormat.magic, found}) != Status::ok) {
      --found;
    }
    fence(acquire);  // Pairs with the fence in Conversion::begin().
    return found;
  }
  // The version whose form the descriptors and the rest have, or are being converted from.
  std::uint32_t form() const noexcept {
    const std::uint32_t stamped = version();
    if (stamped != kFormat.version) {
      return conversion_step.load(acquire) != 0 ? 1 : stamped;
    }
    // Pairs with the release in Conversion::convert().
    const std::uint32_t old = converting_from.load(acquire);
    return old != 0 ? old : stamped;
  }

  Stamp stamp;
  StoredConfig config;
  Atomic<std::uint32_t> converting_from;
  Atomic<std::uint32_t> abandoned;  // Not zero once a client has died with holds.

  CacheIdentity identity;
  Atomic<std::uint32_t> active;  // The buffers from this one on are retired.
  std::uint32_t pages_shift;     // How far the pages lie before their place in version 1.
  Owner converter;               // For these three, see conversion.cpp.
  ClientSlots::Hint converter_hint;
  Atomic<std::uint64_t> conversion_step;

  alignas(kLineBytes) Version1Summary version1;
  ClientSlots::Hint client_hint;
  Atomic<std::uint64_t> block_stride;  // It goes with `active`: see Shared::set_active().
  Version2Summary version2;
};

struct Control {
  MoveJournal moves;
  alignas(kLineBytes) SignedLock reservation;  // See eviction.hpp.
  SignedLock resizing;
  SignedLock cleanups;  // It guards the records' cleanup_buffer.
  DeathWatch::Looks looks;
  Atomic<std::uint32_t> last_full_look;  // See recover_when_full().
  ReadBudget reading_ahead;
  Atomic<std::uint32_t> overflow_clients;  // See Overflow::clients().
  CacheTie tie;
  IoControl io;
};

static_assert(sizeof(StoredConfig) == 40 && sizeof(Version1Summary) == 64);
static_assert(sizeof(Header) == 2 * kLineBytes && offsetof(Header, identity) == 64);
static_assert(sizeof(Control) <= 12 * kLineBytes && sizeof(BufferIo) == 32);
static_assert(HazardSlots::kMaxSlots <= kClaimer / kClaimerUnit);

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
        end(pages + config.buffers * config.page_size),
        bytes(end + align_up(config.buffers * config.host_bytes, kLineBytes)) {}

  // The shift that aligns the pages of a pool at `base`.
  std::uint32_t shift_at(const std::byte* base) const noexcept {
    return static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(base) % page_alignment);
  }

  std::size_t records, descriptors, page_alignment, pages, end;
  std::size_t bytes;  // With the host's, which start at `end`.
};

struct Layout {
  static constexpr std::size_t kBuffersPerExtent = 4, kHintSetsPerBuffer = 2;

  Layout(const Config& config, const Version1Layout& outline, std::size_t descriptor_bytes,
         std::size_t size_of_map, std::size_t pages_shift) noexcept
      : records(sizeof(Header) + HazardSlots::bytes(config.max_clients)),
        descriptors(records + config.max_clients * sizeof(ClientRecord)),
        io(descriptors + config.buffers * descriptor_bytes),
        map(align_up(io + config.buffers * sizeof(BufferIo), kLineBytes)),
        map_bytes(size_of_map),
        pages(outline.pages - pages_shift),
        host(outline.end),
        gaps{{align_up(map + map_bytes, kLineBytes), pages},
             {outline.end - pages_shift, outline.end}},
        left{gaps[0], gaps[1]},
        extent_count(config.buffers / kBuffersPerExtent + 1) {
    // Each part takes the smaller gap that has room, and the hints take the larger that is left.
    const auto place = [&](std::size_t bytes) {
      const bool smaller = left[1].size() < left[0].size();
      Gap& gap = left[bytes <= left[smaller].size() ? smaller : !smaller];
      BUFMAP_ASSERT(bytes <= gap.size());
      return std::exchange(gap.begin, gap.begin + align_up(bytes, kLineBytes));
    };
    replacement = place(Replacement::bytes(config.buffers));
    control = place(sizeof(Control));
    dirty = place(DirtySet::bytes(config.buffers));
    extents = place(extent_count * sizeof(Extent));
    hint_sets = std::min(config.buffers * kHintSetsPerBuffer,
                         std::max(left[0].size(), left[1].size()) / sizeof(Hints::Set));
    hints = place(hint_sets * sizeof(Hints::Set));
  }

  struct Gap {
    std::size_t size() const noexcept { return end - begin; }
    Memory in(Memory memory) const noexcept { return memory.subspan(begin, size()); }

    std::size_t begin, end;
  };

  std::size_t records, descriptors, io, map, map_bytes, pages, host;
  Gap gaps[2], left[2];  // The overflow has what is left of them.
  std::size_t extent_count, hint_sets;
  std::size_t replacement, control, dirty, extents, hints;
};

}  // namespace bufmap::detail::pool
