// What the table suite asks of a table. None of it depends on the contender.
#pragma once

#include "harness/random.hpp"
#include "harness/round.hpp"
#include "harness/zipf.hpp"

#include <bufmap/c/status.h>
#include <bufmap/tag.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace bufmap::bench {

enum class Load {
  uniform,
  dependent,
  zipf,
  hot,
  misses,
  batch,
  unbatched,
  hint,
  hint_dependent,
  hint_batch,
  step,
  mixed,
  churn
};

inline constexpr unsigned kGroup = 509;  // Requests drawn at a time. They fit in the L1 cache.
inline constexpr unsigned kBatch = 64;
inline constexpr unsigned kBatchesPerGroup = 7;
static_assert(kBatch * kBatchesPerGroup <= kGroup);

// Which blocks of its eight relations a table holds. Runs flatter a hash that spreads consecutive
// numbers evenly, so they are not the default.
enum class Blocks { scattered, runs };

// The page that a buffer holds once it has been replaced `generation` times. It is computed, since
// an array of tags would compete with the table for the cache.
inline Tag page_of(std::uint32_t buffer, std::uint32_t generation = 0,
                   Blocks blocks = Blocks::scattered) noexcept {
  const std::uint32_t product = buffer * 0x9E3779B1;
  return {1663, 5, 16384 + generation * 8 + buffer % 8, 0,
          blocks == Blocks::runs ? buffer / 8 : product ^ product >> 15};
}

// A buffer's descriptor takes a line, as PostgreSQL's does.
struct alignas(64) BufferDescriptor {
  Tag tag;
};

// One client's next kGroup requests.
struct Requests {
  Tag tags[kGroup];
  BufferId answers[kGroup];
};

// One round's work on a table that maps page(b, generations[b]) to b, for b below `entries`.
struct Workload {
  Tag page(std::uint32_t buffer, std::uint32_t generation = 0) const noexcept {
    return page_of(buffer, generation, blocks);
  }

  // The buffers below this keep their first page, and are the ones that lookups ask for.
  std::uint32_t stable() const noexcept {
    return load == Load::churn ? 0 : (load == Load::mixed ? entries / 2 : entries);
  }

  // For Load::mixed, an answer of BUFMAP_NONE calls for a replacement instead of a lookup.
  void draw(Random& source, Requests& requests) const noexcept;

  Load load;
  std::uint32_t entries;
  std::uint32_t* generations;
  std::span<const std::uint32_t> zipf;
  std::uint64_t seed;
  Blocks blocks = Blocks::scattered;
  std::span<const BufferDescriptor> descriptors{};  // For Load::step.
};

// A clock hand over one client's share of the buffers that are not stable.
class ClockHand {
 public:
  ClockHand(const Workload& work, unsigned client, unsigned clients, Random& random) noexcept
      : first_(boundary(work, client, clients)),
        end_(boundary(work, client + 1, clients)),
        next_(first_ + random.below(end_ - first_)) {}

  std::uint32_t next_victim() noexcept {
    next_ = next_ + 1 == end_ ? first_ : next_ + 1;
    return next_;
  }

 private:
  static std::uint32_t boundary(const Workload& work, std::uint64_t i, unsigned clients) noexcept {
    return work.stable() + static_cast<std::uint32_t>((work.entries - work.stable()) * i / clients);
  }

  std::uint32_t first_, end_, next_;
};

// Times read(i), which must return i, for random i below `bound`. Each i is computed from the
// answer before it, so the processor cannot overlap the reads.
template <class Prepare, class Read>
void run_chain(Client& client, Random random, std::uint32_t bound, Prepare prepare, Read read) {
  client.run_in_groups(prepare, [=, answer = std::uint32_t{0}](unsigned) mutable {
    const auto i = static_cast<std::uint32_t>(std::uint64_t{random.next() ^ answer} * bound >> 32);
    answer = read(i);
    const bool right = answer == i;
    asm volatile("" : "+r"(answer));  // This stops the compiler from using i, which is equal.
    return right;
  });
}

}  // namespace bufmap::bench
