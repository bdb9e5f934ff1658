// How many buffers queued reads may pin, counted so that a death loses none of that room.
//
// The total has every live client's buffers. A client raises its own share before the total and
// lowers it afterwards, so the shares never sum to less. Recovery drops a dead client's share and
// cuts the total down to that sum, which is exact unless a live client is between its two steps.
//
// A buffer that a dead client was reading into is an orphan: it has kQueued and a kWriter that
// names nobody. Orphans are counted apart, by a scan. Each of the two words has its count below a
// version, so that a count which was computed beside a change is not stored.
//
// Progress: lock-free.
#pragma once

#include <algorithm>
#include <cstdint>

#include "pool/client_record.hpp"

namespace bufmap::detail::pool {

inline bool is_orphan(Word state) noexcept {
  return (state & (kExclusion | kQueued)) == (kWriter | kQueued);
}

class ReadBudget {
 public:
  bool try_take(ClientRecord& own, std::uint32_t buffers, std::uint32_t limit) noexcept {
    const std::uint16_t share = own.reading_ahead.load(relaxed);
    own.reading_ahead.store(static_cast<std::uint16_t>(share + buffers), relaxed);
    for (std::uint64_t seen = total_.load(relaxed);
         count_in(seen) + orphans() + buffers <= limit;) {
      if (total_.compare_exchange(seen, seen + kVersion + buffers, release, relaxed)) {
        return true;
      }
    }
    own.reading_ahead.store(share, relaxed);
    return false;
  }
  void give_back(ClientRecord& own, std::uint32_t buffers) noexcept {
    total_.fetch_add(kVersion - buffers, relaxed);
    own.reading_ahead.store(static_cast<std::uint16_t>(own.reading_ahead.load(relaxed) - buffers),
                            release);
  }

  template <class Pool>
  void forget(const Pool& pool, ClientRecord& dead) noexcept {
    dead.reading_ahead.store(0, release);
    recount(total_, [&](std::uint32_t total) {
      std::uint32_t shares = 0;
      for (std::uint32_t slot = 0; slot < pool.clients.count() && total != 0; ++slot) {
        shares += pool.records[slot].reading_ahead.load(acquire);  // Pairs with give_back().
      }
      return std::min(total, shares);
    });
  }

  std::uint32_t orphans() const noexcept { return count_in(orphans_.load(relaxed)); }
  // For whoever has made an orphan, or taken one.
  template <class Pool>
  void count_orphans(const Pool& pool) noexcept {
    recount(orphans_, [&](std::uint32_t) {
      std::uint32_t found = 0;
      for (BufferId buffer = 0; buffer < pool.buffers; ++buffer) {
        found += is_orphan(pool.descriptor(buffer).state()) ? 1U : 0U;
      }
      return found;
    });
  }

 private:
  static constexpr std::uint64_t kVersion = std::uint64_t{1} << 32;

  static std::uint32_t count_in(std::uint64_t word) noexcept {
    return static_cast<std::uint32_t>(word);
  }
  template <class Count>
  static void recount(Atomic<std::uint64_t>& word, Count count) noexcept {
    // The acquires pair with the releases here and in try_take().
    for (std::uint64_t seen = word.load(acquire); !word.compare_exchange(
             seen, seen - count_in(seen) + kVersion + count(count_in(seen)), acq_rel, acquire);) {
    }
  }

  Atomic<std::uint64_t> total_, orphans_;
};

}  // namespace bufmap::detail::pool
