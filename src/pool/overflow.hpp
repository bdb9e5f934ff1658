// The pins that find neither a seat nor a slot, in a hash table that all clients share.
//
// An entry is one word. Its key is a client and a group of consecutive buffers, and above that it
// has two bits for each: the pin and the shared lock. No memory of the pool's size can record every
// pin by every client, so the table can fill. A key's first probe is the entry of that number, so
// while the keys in use are below the table's size, none collide and it cannot.
//
// The entries lie wherever the pool has room, whichever buffers they are for: in the gaps of its
// layout, two in each descriptor, and seven in each client's line of the mapping. The eighth word
// there is that client's summary: its count of pins here, above a bit for each power of two that
// bounds the probes of one of its displaced entries.
//
// Invariants
//   1. An entry is claimed by a compare-and-swap from zero. Then only its client, or that one's
//      recoverer, changes it. It stays in place until its last bit is cleared, and is then zeroed.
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
  return kPinBit + static_cast<PinBits>(mode) % 2 * kReadBit;
}
static_assert(bits_of(LockMode::shared) == (kPinBit | kReadBit) &&
              bits_of(LockMode::exclusive) == kPinBit);

class Overflow {
 public:
  using Entry = Atomic<std::uint64_t>;

  // `pool` has its configuration, descriptors, control block and mapping.
  template <class Pool>
  Overflow(const Pool& pool, Memory first_gap, Memory second_gap) noexcept
      : gaps_{entries_in(first_gap), entries_in(second_gap)},
        descriptors_(pool.descriptors),
        lines_(pool.map.spare_words(0)),
        clients_(&pool.control->overflow_clients),
        max_clients_(static_cast<std::uint32_t>(pool.config.max_clients)) {
    const std::size_t buffers = pool.config.buffers;
    const bool has_plain_descriptors = sizeof *pool.descriptors == sizeof(Descriptor);
    gaps_end_ = gaps_[0].size() + gaps_[1].size();
    descriptors_end_ = gaps_end_ + (has_plain_descriptors ? buffers * kPerDescriptor : 0);
    size_ = descriptors_end_ + max_clients_ * kPerClient;
    // Larger groups need fewer keys, which leave room for larger groups. Ten always fit.
    for (std::uint32_t fits = 10; fits != group_;) {
      group_ = fits;
      groups_ = static_cast<std::uint32_t>((buffers + group_ - 1) / group_);
      const std::uint64_t keys = std::uint64_t{groups_} * max_clients_;
      fits = static_cast<std::uint32_t>(std::countl_zero(keys)) / 2;
    }
    inverse_ = (std::uint64_t{1} << kInverseShift) / group_ + 1;
    key_mask_ = ~std::uint64_t{0} >> 2 * group_;
  }

  // No client from this one on has ever had a pin here. The fences order it.
  std::uint32_t clients() const noexcept { return std::min(clients_->load(relaxed), max_clients_); }
  // Where a client's bits for a buffer are tried first.
  const Entry& home(std::uint32_t client, BufferId buffer) const noexcept {
    return probe(cell_of(first_key(client), buffer).key, 0);
  }
  std::uint64_t pins(std::uint32_t client) const noexcept {
    return summary(client).load(relaxed) / kPinUnit;
  }
  PinBits bits(std::uint32_t client, BufferId buffer) const noexcept {
    const std::uint64_t seen = summary(client).load(acquire);  // Pairs with summarize().
    if (seen == 0) {
      return 0;
    }
    const Cell cell = cell_of(first_key(client), buffer);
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

  // It makes the division by a group exact for every buffer.
  static constexpr int kInverseShift = 34;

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
  std::uint64_t first_key(std::uint32_t client) const noexcept {
    return 1 + std::uint64_t{client} * groups_;
  }
  BUFMAP_INLINE Cell cell_of(std::uint64_t first_key, BufferId buffer) const noexcept {
    const auto index = static_cast<std::uint32_t>(buffer);
    const auto group = static_cast<std::uint32_t>(index * inverse_ >> kInverseShift);
    return {first_key + group, 62 - 2 * (index - group * group_)};
  }
  std::uint64_t key_in(std::uint64_t value) const noexcept { return value & key_mask_; }

  Entry& summary(std::size_t client) const noexcept {
    return lines_[client * (kLineBytes / sizeof(Entry))];
  }
  BUFMAP_INLINE Entry& entry(std::size_t index) const noexcept {
    if (index < gaps_end_) {
      return index < gaps_[0].size() ? gaps_[0][index] : gaps_[1][index - gaps_[0].size()];
    }
    if (index < descriptors_end_) [[likely]] {
      index -= gaps_end_;
      return descriptors_[index / kPerDescriptor].overflow_[index % kPerDescriptor];
    }
    index -= descriptors_end_;
    return (&summary(index / kPerClient))[1 + index % kPerClient];
  }
  BUFMAP_INLINE std::size_t index_of(std::uint64_t hash) const noexcept {
    return static_cast<std::size_t>(Wide{hash} * size_ >> 64);
  }
  BUFMAP_INLINE Entry& home(std::uint64_t key) const noexcept {
    return entry(key < size_ ? key : index_of(key * 0x9E37'79B9'7F4A'7C15));
  }
  [[gnu::noinline]] Entry& probe(std::uint64_t key, std::uint32_t turn) const noexcept {
    return turn == 0 ? home(key) : entry(index_of(hash(Key{key, 0, turn}, salt(0))));
  }

  // The acquire pairs with the stores in OverflowPins.
  BUFMAP_INLINE Found find(std::uint64_t key, std::uint64_t summary) const noexcept {
    for (std::uint32_t turn = 0; turn < std::bit_floor(summary % kPinUnit | 1); ++turn) {
      Entry& probed = probe(key, turn);
      if (const std::uint64_t value = probed.load(acquire); key_in(value) == key) {
        return {&probed, value, turn};
      }
    }
    return {};
  }

  std::span<Entry> gaps_[2];
  Descriptor* descriptors_;
  Entry* lines_;
  Atomic<std::uint32_t>* clients_;
  std::uint32_t max_clients_;
  std::size_t gaps_end_, descriptors_end_, size_;
  std::uint32_t group_ = 0, groups_ = 0;  // The buffers in a group, and the groups in the pool.
  std::uint64_t inverse_, key_mask_;
};

// One client's side. Its pins of one page share their bits, and it alone knows how many they are.
class OverflowPins {
 public:
  OverflowPins(const Overflow& table, std::uint32_t client) noexcept
      : table_(table),
        shared_summary_(table.summary(client)),
        first_key_(table.first_key(client)),
        client_(client) {}

  // An entry's distance from the summary, and the place of a pin's bits in it: 56 bits at most. It
  // is zero unless the entry is at its home.
  using Hint = std::int64_t;

  // These are for a pin, its shared lock or both, and the caller then checks the buffer's state.
  // Only a pin can fail, with too_many_pins or out_of_memory.
  Status add(BufferId buffer, PinBits bits) noexcept;
  void remove(BufferId buffer, PinBits bits) noexcept;
  // The same for a pin, but quick unless its entry is displaced or several pages have repeats.
  Status add(BufferId buffer, PinBits bits, Hint& hint) noexcept;
  void remove(BufferId buffer, PinBits bits, Hint hint) noexcept;

  // Whether two of its pins have that bit.
  bool repeats(BufferId buffer, PinBits bit) const noexcept {
    return (repeated_bits(repeats_.find(buffer)) & bit) != 0;
  }

 private:
  // In the private summary until the first claim, which raises Overflow::clients().
  static constexpr std::uint64_t kIsNew = 1;

  static PinBits repeated_bits(const Repeats::Counts* counts) noexcept {
    return counts == nullptr || counts->pins == 0 ? 0
                                                  : kPinBit | (counts->readers != 0 ? kReadBit : 0);
  }
  void count_repeats(Repeats::Counts& counts, int change, PinBits bits) noexcept;
  bool try_repeat(Repeats::Counts* counts, int change, PinBits bits) noexcept;
  Status add_to_entry(BufferId buffer, PinBits bits) noexcept;
  void remove_from_entry(BufferId buffer, PinBits cleared, PinBits bits) noexcept;
  Status claim(std::uint64_t key, std::uint64_t added) noexcept;
  bool try_set(Overflow::Found found, std::uint64_t added, PinBits bits) noexcept;
  void clear(Overflow::Entry& entry, std::uint32_t turn, std::uint64_t cleared,
             PinBits bits) noexcept;
  // Adds `change` to the count of pins if `bits` has one, and to that of the entries at `turn`.
  void summarize(int change, PinBits bits, std::uint32_t turn = 0) noexcept;

  const Overflow table_;
  Overflow::Entry& shared_summary_;
  const std::uint64_t first_key_;
  const std::uint32_t client_;
  std::uint32_t repeated_ = 0;  // The pins that repeats_ counts.
  std::uint64_t summary_ = kIsNew;
  int entries_[std::bit_width(Overflow::kMostProbes)] = {};  // For each of its low bits.
  Repeats repeats_;
};

BUFMAP_INLINE void OverflowPins::summarize(int change, PinBits bits, std::uint32_t turn) noexcept {
  summary_ += (bits & kPinBit) * static_cast<std::uint64_t>(change) * Overflow::kPinUnit;
  if (turn != 0) {
    const auto level = std::bit_width(turn);
    const std::uint64_t bit = std::uint64_t{1} << level;
    summary_ = (entries_[level] += change) != 0 ? summary_ | bit : summary_ & ~bit;
  }
  shared_summary_.store(summary_, release);
}

BUFMAP_INLINE void OverflowPins::count_repeats(Repeats::Counts& counts, int change,
                                               PinBits bits) noexcept {
  const auto each = static_cast<std::uint32_t>(change);
  repeated_ += (bits & kPinBit) * each;
  counts.pins += (bits & kPinBit) * each;
  counts.readers += bits / kReadBit * each;
}

// A page that is already repeated needs no look at its entry.
BUFMAP_INLINE bool OverflowPins::try_repeat(Repeats::Counts* counts, int change,
                                            PinBits bits) noexcept {
  if (counts == nullptr || (repeated_bits(counts) & bits) != bits) {
    return false;
  }
  count_repeats(*counts, change, bits);
  return summarize(change, bits), true;
}

// It fails only if the entry was empty, and another client has claimed it.
BUFMAP_INLINE bool OverflowPins::try_set(Overflow::Found found, std::uint64_t added,
                                         PinBits bits) noexcept {
  const std::uint32_t turn = found.value == 0 ? found.turn : 0;
  summarize(1, bits, turn);
  if (std::uint64_t seen = found.value;
      !found.entry->compare_exchange(seen, seen | added, seq_cst, relaxed)) [[unlikely]] {
    return summarize(-1, bits, turn), false;
  }
  fence_after_modify();  // Pairs with the fence in Descriptor::replace().
  return true;
}

BUFMAP_INLINE void OverflowPins::clear(Overflow::Entry& entry, std::uint32_t turn,
                                       std::uint64_t cleared, PinBits bits) noexcept {
  const std::uint64_t rest = entry.fetch_sub(cleared, seq_cst) - cleared;
  fence_after_modify();  // Pairs with the fence in Descriptor::sleep().
  const bool is_last = rest <= table_.key_mask_;
  if (is_last) {
    entry.store(0, release);
  }
  summarize(-1, bits, is_last ? turn : 0);
}

// An empty home will do only while the key cannot be anywhere else.
BUFMAP_INLINE Status OverflowPins::add(BufferId buffer, PinBits bits, Hint& hint) noexcept {
  auto [key, shift] = table_.cell_of(first_key_, buffer);
  Overflow::Entry& home = table_.home(key);
  const std::uint64_t value = home.load(relaxed), added = std::uint64_t{bits} << shift;
  const bool has_room =
      (value | summary_ % Overflow::kPinUnit) == 0 || (value & (table_.key_mask_ | added)) == key;
  if (!has_room || !try_set({&home, value, 0}, key | added, bits)) [[unlikely]] {
    return hint = 0, try_repeat(repeats_.if_last(buffer), 1, bits) ? Status::ok : add(buffer, bits);
  }
  hint = (&home - &shared_summary_) << 6 | shift;
  return Status::ok;
}

BUFMAP_INLINE void OverflowPins::remove(BufferId buffer, PinBits bits, Hint hint) noexcept {
  if (hint == 0 || repeated_ != 0) [[unlikely]] {
    return try_repeat(repeats_.if_last(buffer), -1, bits) ? void() : remove(buffer, bits);
  }
  clear((&shared_summary_)[hint >> 6], 0, std::uint64_t{bits} << (hint & 63), bits);
}

}  // namespace bufmap::detail::pool
