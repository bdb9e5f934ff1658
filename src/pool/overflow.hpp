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
    unsigned level;
  };

  static unsigned level_of(std::uint32_t turn) noexcept {
    return static_cast<unsigned>(std::bit_width(turn));
  }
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
      Entry& probed = turn == 0 ? home(key) : probe(key, turn);
      if (const std::uint64_t value = probed.load(acquire); key_in(value) == key) {
        return {&probed, value, level_of(turn)};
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

  // Where a pin's bits are, in 56 bits at most, or zero if that must be looked up.
  using Hint = std::int64_t;

  // After each of these three, the caller checks the buffer's state.

  // For a pin, with or without its shared lock. It may fail with too_many_pins or out_of_memory.
  Status add(BufferId buffer, PinBits bits, Hint& hint) noexcept;
  // For the shared lock of a pin that is here.
  void add_lock(BufferId buffer, Hint hint) noexcept;
  // For a pin, its shared lock or both.
  void remove(BufferId buffer, PinBits bits, Hint hint) noexcept;

  // Whether two of its pins have that bit.
  bool repeats(BufferId buffer, PinBits bit) const noexcept { return repeats_.has(buffer, bit); }

 private:
  // In the private summary until the first claim, which raises Overflow::clients().
  static constexpr std::uint64_t kIsNew = 1;

  // Where a page's bits are. `level` is the bit of the summary that reaches their entry, or zero.
  struct Bits {
    Overflow::Entry* entry;
    unsigned shift, level;
  };
  struct Added {
    Status status;
    Hint hint;
  };

  BUFMAP_INLINE Hint hint_of(Bits at) const noexcept {
    return (at.entry - &shared_summary_) << 10 | at.level << 6 | at.shift;
  }
  BUFMAP_INLINE Bits find(BufferId buffer, Hint hint) const noexcept {
    if (hint == 0) [[unlikely]] {
      hint = look_up(buffer);
    }
    const auto low = static_cast<unsigned>(hint);
    return {&shared_summary_ + (hint >> 10), low % 64, low / 64 % 16};
  }
  Hint look_up(BufferId buffer) const noexcept;
  Added add_elsewhere(BufferId buffer, PinBits bits) noexcept;
  bool try_claim(Bits at, std::uint64_t key, PinBits bits) noexcept;
  Status add_to_entry(Bits at, std::uint64_t value, BufferId buffer, PinBits bits) noexcept;
  // If `bits` has a pin, adds `change` to the count of pins, and to that of the entries at `level`.
  void summarize(int change, PinBits bits, unsigned level = 0) noexcept;

  const Overflow table_;
  Overflow::Entry& shared_summary_;
  const std::uint64_t first_key_;
  const std::uint32_t client_;
  std::uint64_t summary_ = kIsNew;
  int entries_[std::bit_width(Overflow::kMostProbes)] = {};  // For each of its low bits.
  Repeats repeats_;
};

BUFMAP_INLINE void OverflowPins::summarize(int change, PinBits bits, unsigned level) noexcept {
  if ((bits & kPinBit) == 0) {
    return;
  }
  summary_ += static_cast<std::uint64_t>(change) * Overflow::kPinUnit;
  if (level != 0) [[unlikely]] {
    const std::uint64_t bit = std::uint64_t{1} << level;
    summary_ = (entries_[level] += change) != 0 ? summary_ | bit : summary_ & ~bit;
  }
  shared_summary_.store(summary_, release);
}

// It fails if another client has just claimed the entry.
BUFMAP_INLINE bool OverflowPins::try_claim(Bits at, std::uint64_t key, PinBits bits) noexcept {
  summarize(1, bits, at.level);
  const std::uint64_t value = key | std::uint64_t{bits} << at.shift;
  if (std::uint64_t seen = 0; !at.entry->compare_exchange(seen, value, seq_cst, relaxed))
      [[unlikely]] {
    return summarize(-1, bits, at.level), false;
  }
  fence_after_modify();  // Pairs with the fence in Descriptor::replace().
  return true;
}

// For an entry of this client's, which has `value`.
BUFMAP_INLINE Status OverflowPins::add_to_entry(Bits at, std::uint64_t value, BufferId buffer,
                                                PinBits bits) noexcept {
  const PinBits again = static_cast<PinBits>(value >> at.shift) & bits;
  if (again != 0 && !repeats_.add(buffer, again)) [[unlikely]] {
    return Status::out_of_memory;
  }
  summarize(1, bits);
  if (again != bits) {
    at.entry->exchange(value | std::uint64_t{bits} << at.shift, seq_cst);
    fence_after_modify();  // Pairs with the fence in Descriptor::replace().
  }
  return Status::ok;
}

// An empty home will do only while the key cannot be anywhere else.
BUFMAP_INLINE Status OverflowPins::add(BufferId buffer, PinBits bits, Hint& hint) noexcept {
  auto [key, shift] = table_.cell_of(first_key_, buffer);
  Bits home{&table_.home(key), shift, 0};
  const std::uint64_t value = home.entry->load(relaxed);
  hint = hint_of(home);
  if (table_.key_in(value) == key) {
    return add_to_entry(home, value, buffer, bits);
  }
  if ((value | summary_ % Overflow::kPinUnit) == 0 && try_claim(home, key, bits)) [[likely]] {
    return Status::ok;
  }
  const Added added = add_elsewhere(buffer, bits);
  return hint = added.hint, added.status;
}

// It cannot fail: a lock is repeated only if its pin is, which then has its counts.
BUFMAP_INLINE void OverflowPins::add_lock(BufferId buffer, Hint hint) noexcept {
  Bits at = find(buffer, hint);
  static_cast<void>(add_to_entry(at, at.entry->load(relaxed), buffer, kReadBit));
}

BUFMAP_INLINE void OverflowPins::remove(BufferId buffer, PinBits bits, Hint hint) noexcept {
  const PinBits cleared = repeats_.remove(buffer, bits);
  if (cleared == 0) {
    return summarize(-1, bits);
  }
  Bits at = find(buffer, hint);
  const std::uint64_t rest = at.entry->load(relaxed) - (std::uint64_t{cleared} << at.shift);
  const bool is_last = (bits & kPinBit) != 0 && rest <= table_.key_mask_;
  at.entry->exchange(is_last ? 0 : rest, seq_cst);
  fence_after_modify();  // Pairs with the fence in Descriptor::sleep().
  summarize(-1, bits, is_last ? at.level : 0);
}

}  // namespace bufmap::detail::pool
