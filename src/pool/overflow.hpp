// The pins that find neither a seat nor a slot, in a hash table that all clients share.
//
// An entry is one word. Its key is a client and a group of consecutive buffers, and for each of
// those it has two bits: the pin and the shared lock. No memory of the pool's size can record every
// pin by every client, so the table can fill. A key's first probe is the entry of that number, so
// while the keys in use are below the table's size, none collide and it cannot.
//
// The entries lie wherever the pool has room, whichever buffers they are for: in the gaps of its
// layout, two in each descriptor, and seven in each client's line of the mapping. The eighth word
// there is that client's summary: its count of pins here, above a bit for each power of two that
// bounds the probes of one of its entries.
//
// Invariants
//   1. An entry is claimed by a compare-and-swap from zero. Then only its client, or that one's
//      recoverer, changes it. It stays in place until its last bit is cleared, and is then zero.
//   2. From before an entry's claim until after its last change, its client is below clients(), and
//      that one's summary reaches it.
//   3. Every change is a release, and a claim acquires too. So whoever finds that a bit has gone,
//      even from the entry's next client, sees what was done under it.
//
// Progress: wait-free.
#pragma once

#include <bufmap/detail/table/hash.hpp>
#include <bufmap/lock_mode.hpp>
#include <bufmap/memory.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "pool/descriptor.hpp"
#include "pool/repeats.hpp"

namespace bufmap::detail::pool {

// A client's bits for one buffer.
using PinBits = unsigned;
inline constexpr PinBits kPinBit = 1, kReadBit = 2;
constexpr PinBits bits_of(LockMode mode) noexcept {
  return kPinBit | (mode == LockMode::shared ? kReadBit : 0);
}

class Overflow {
 public:
  using Entry = Atomic<std::uint64_t>;

  // `pool` has its configuration, descriptors, control block and mapping.
  template <class Pool>
  Overflow(const Pool& pool, Memory first_gap, Memory second_gap) noexcept
      : gaps_{entries_in(first_gap), entries_in(second_gap)},
        descriptors_(reinterpret_cast<std::byte*>(pool.descriptors)),
        descriptor_bytes_(sizeof *pool.descriptors),
        lines_(pool.map.spare_words(0)),
        clients_(&pool.control->overflow_clients),
        max_clients_(static_cast<std::uint32_t>(pool.config.max_clients)),
        buffers_(pool.config.buffers),
        size_(gaps_[0].size() + gaps_[1].size() + buffers_ * kPerDescriptor +
              max_clients_ * kPerClient) {
    // Larger groups need fewer keys, which leave room for larger groups. Ten always fit.
    for (std::uint32_t fits = 10; fits != group_;) {
      group_ = fits;
      groups_ = static_cast<std::uint32_t>((buffers_ + group_ - 1) / group_);
      const std::uint64_t keys = std::uint64_t{groups_} * max_clients_;
      fits = static_cast<std::uint32_t>(std::countl_zero(keys)) / 2;
    }
  }

  // No client from this one on has ever had a pin here. The fences order it.
  std::uint32_t clients() const noexcept { return std::min(clients_->load(relaxed), max_clients_); }
  // Where a client's bits for a buffer are tried first.
  const Entry& home(std::uint32_t client, BufferId buffer) const noexcept {
    return probe(cell_of(client, buffer).key, 0);
  }
  std::uint64_t pins(std::uint32_t client) const noexcept {
    return summary(client).load(relaxed) / kPinUnit;
  }
  PinBits bits(std::uint32_t client, BufferId buffer) const noexcept {
    const std::uint64_t seen = summary(client).load(acquire);  // Pairs with summarize().
    if (seen == 0) {
      return 0;
    }
    const Cell cell = cell_of(client, buffer);
    return find(cell.key, seen).value >> cell.shift & (kPinBit | kReadBit);
  }

  // For the recoverer of a client, which then fences. It can be repeated.
  void forget(std::uint32_t client) const noexcept {
    for (std::size_t i = 0, end = pins(client) != 0 ? size_ : 0; i < end; ++i) {
      if (const std::uint64_t key = key_in(entry(i).load(relaxed));
          key != 0 && (key - 1) / groups_ == client) {
        entry(i).store(0, release);
      }
    }
    summary(client).store(0, release);
  }

 private:
  friend class OverflowPins;

  static constexpr std::size_t kPerDescriptor = Descriptor::kOverflowEntries, kPerClient = 7;
  // With nine entries in ten taken, so many fail twice in 10^12 times.
  static constexpr std::uint64_t kMostProbes = 256, kPinUnit = 2 * kMostProbes;

  struct Cell {
    std::uint64_t key;  // It is never zero.
    unsigned shift;
  };
  struct Found {
    Entry* entry;
    std::uint64_t value;
    std::uint32_t turn;
  };

  static std::span<Entry> entries_in(Memory gap) noexcept {
    return {reinterpret_cast<Entry*>(gap.data()), gap.size() / sizeof(Entry)};
  }
  Cell cell_of(std::uint32_t client, BufferId buffer) const noexcept {
    const auto index = static_cast<std::uint32_t>(buffer);
    return {1 + std::uint64_t{client} * groups_ + index / group_, index % group_ * 2};
  }
  std::uint64_t key_in(std::uint64_t value) const noexcept { return value >> 2 * group_; }

  Entry& summary(std::size_t client) const noexcept {
    return lines_[client * (kLineBytes / sizeof(Entry))];
  }
  BUFMAP_INLINE Entry& entry(std::size_t index) const noexcept {
#pragma GCC unroll 2
    for (const std::span<Entry> gap : gaps_) {
      if (index < gap.size()) {
        return gap[index];
      }
      index -= gap.size();
    }
    if (index < buffers_ * kPerDescriptor) {
      std::byte* const descriptor = descriptors_ + index / kPerDescriptor * descriptor_bytes_;
      return reinterpret_cast<Descriptor*>(descriptor)->overflow_[index % kPerDescriptor];
    }
    index -= buffers_ * kPerDescriptor;
    return (&summary(index / kPerClient))[1 + index % kPerClient];
  }
  BUFMAP_INLINE Entry& probe(std::uint64_t key, std::uint32_t turn) const noexcept {
    return turn == 0 && key < size_ ? entry(key) : hashed_entry(key, turn);
  }
  [[gnu::noinline]] Entry& hashed_entry(std::uint64_t key, std::uint32_t turn) const noexcept {
    return entry(static_cast<std::size_t>(Wide{hash(Key{key, 0, turn}, salt(0))} * size_ >> 64));
  }

  // The acquires pair with the stores in OverflowPins.
  BUFMAP_INLINE Found find(std::uint64_t key, std::uint64_t summary) const noexcept {
    Entry& first = probe(key, 0);
    if (const std::uint64_t value = first.load(acquire); key_in(value) == key) [[likely]] {
      return {&first, value, 0};
    }
    return summary % kPinUnit > 1 ? find_displaced(key, summary) : Found{};
  }
  [[gnu::noinline]] Found find_displaced(std::uint64_t key, std::uint64_t summary) const noexcept {
    for (std::uint32_t turn = 1; turn < std::bit_floor(summary % kPinUnit); ++turn) {
      Entry& probed = probe(key, turn);
      if (const std::uint64_t value = probed.load(acquire); key_in(value) == key) {
        return {&probed, value, turn};
      }
    }
    return {};
  }

  std::span<Entry> gaps_[2];
  std::byte* descriptors_;
  std::size_t descriptor_bytes_;
  Entry* lines_;
  Atomic<std::uint32_t>* clients_;
  std::uint32_t max_clients_;
  std::size_t buffers_, size_;
  std::uint32_t group_ = 0, groups_ = 0;  // The buffers in a group, and the groups in the pool.
};

// One client's side. Its pins of one page share their bits, and it alone knows how many they are.
class OverflowPins {
 public:
  OverflowPins(const Overflow& table, std::uint32_t client) noexcept
      : table_(table), client_(client) {}

  // These are for a pin, its shared lock or both, and the caller then checks the buffer's state.
  // Only a pin can fail, with too_many_pins or out_of_memory.
  Status add(BufferId buffer, PinBits bits) noexcept;
  void remove(BufferId buffer, PinBits bits) noexcept;

  // Whether two of its pins have that bit.
  bool repeats(BufferId buffer, PinBits bit) const noexcept {
    const Repeats::Counts* const again = repeats_.find(buffer);
    return again != nullptr && (bit == kPinBit ? again->pins : again->readers) != 0;
  }

 private:
  Status claim(std::uint64_t key, std::uint64_t value) noexcept;
  // Adds to the count of pins, and to that of the entries at that turn.
  void summarize(int pins, int entries = 0, std::uint32_t turn = 0) noexcept;

  const Overflow& table_;
  const std::uint32_t client_;
  std::uint64_t summary_ = 0;
  int entries_[std::bit_width(Overflow::kMostProbes)] = {};  // For each of its low bits.
  Repeats repeats_;
};

}  // namespace bufmap::detail::pool
