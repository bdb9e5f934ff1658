// A memory of the pages that were evicted lately: almost three for each buffer.
//
// A page's hash names a bucket of eight words, and a new ghost replaces the oldest there. Each word
// stands alone, so a race can only lose a ghost. About 1 search in 2,000 finds another page's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "pool/lane.hpp"

namespace bufmap::detail::pool {

// A clock for each queue, which ticks as that queue evicts. Their sum is the time.
struct Clocks {
  Tick now() const noexcept { return main + probation; }
  Tick of(Queue queue) const noexcept { return queue == Queue::main ? main : probation; }

  Tick main, probation;
};

struct Ghost {
  Queue queue;     // The one that evicted it.
  Tick shortfall;  // By that queue's clock. With this many more buffers a lane, it would have hit.
  Tick age;        // The ticks since it joined that queue, which is about when it was last used.
};

class Ghosts {
 public:
  static constexpr unsigned kWords = 8;
  struct Bucket {
    Atomic<std::uint32_t> words[kWords];
  };

  static constexpr std::size_t buckets_for(std::size_t buffers) noexcept {
    return buffers * 23 / 64 + 1;
  }

  // A change of `buffers` loses the ghosts, and a pool's size changes seldom.
  Ghosts(Bucket* buckets, std::size_t buffers, Clocks clocks) noexcept
      : buckets_(buckets), count_(buckets_for(buffers)), clocks_(clocks) {}

  [[gnu::always_inline]] void prefetch(std::uint64_t hash) const noexcept {
    prefetch_for_read(&bucket_of(hash));
  }

  BUFMAP_INLINE void add(std::uint64_t hash, Queue queue, Tick age) const noexcept {
    Bucket& bucket = bucket_of(hash);
    const FloatQuad older = kGreater(ranks(bucket, 0), ranks(bucket, 4));
    Atomic<std::uint32_t>* const oldest = &bucket.words[choose_one(older, kGreater) % kWords];
    // An older page would soon look young, as the stored time wraps.
    const Tick joined = clocks_.now() - (age < kPeriod / 2 ? age : kPeriod / 2);
    oldest->store(fingerprint(hash) << kFingerprintShift | joined % kPeriod / 2 << kJoinedShift |
                      clocks_.of(queue) % kPeriod << 1 | static_cast<std::uint32_t>(queue),
                  relaxed);
  }

  // Removes the page's ghost, if it has one.
  BUFMAP_INLINE std::optional<Ghost> take(std::uint64_t hash) const noexcept {
    Bucket& bucket = bucket_of(hash);
    const auto matches = [&](unsigned first) {
      return load_quad(&bucket.words[first]) >> kFingerprintShift == fingerprint(hash);
    };
    if (is_zero(reinterpret_cast<Quad>(matches(0) | matches(4)))) {
      return std::nullopt;
    }
    for (Atomic<std::uint32_t>& word : bucket.words) {
      if (const std::uint32_t seen = word.load(relaxed);
          seen >> kFingerprintShift == fingerprint(hash)) {
        word.store(0, relaxed);
        return decode(seen);
      }
    }
    return std::nullopt;
  }

 private:
  // From the lowest bit: 1 for the queue, 9 for its clock, 8 for half the time of joining, and 14
  // for the fingerprint, which is never 0.
  static constexpr Tick kPeriod = 512;
  static constexpr int kJoinedShift = 10, kFingerprintShift = 18;
  static constexpr Tick kSkew = 16;  // Another client may have read the clocks later.

  static std::uint32_t fingerprint(std::uint64_t hash) noexcept {
    const std::uint32_t bits = static_cast<std::uint32_t>(hash) >> kFingerprintShift;
    return bits != 0 ? bits : 1;
  }
  static Tick since(Tick then, Tick now) noexcept {
    const Tick skewed = (now + kSkew - then) % kPeriod;
    return skewed > kSkew ? skewed - kSkew : 0;
  }

  Bucket& bucket_of(std::uint64_t hash) const noexcept {
    return buckets_[(hash >> 32) * count_ >> 32];
  }
  // Orders four words by their shortfalls, with empty ones highest, and then by their indexes.
  BUFMAP_INLINE FloatQuad ranks(const Bucket& bucket, unsigned first) const noexcept {
    const Quad words = load_quad(&bucket.words[first]);
    const Quad clocks = clocks_.main + (-(words & 1) & (clocks_.probation - clocks_.main));
    const Quad skewed = (clocks + kSkew - (words >> 1)) % kPeriod;
    const Quad empty = reinterpret_cast<Quad>(words == 0) & (2 * kPeriod - 1);
    return as_floats((skewed | empty) * kWords + (kLeastNormal + first + Quad{0, 1, 2, 3}));
  }
  Ghost decode(std::uint32_t word) const noexcept {
    const auto queue = Queue{word & 1};
    return {queue, since(word >> 1, clocks_.of(queue)),
            since((word >> kJoinedShift) * 2, clocks_.now())};
  }

  Bucket* buckets_;
  std::size_t count_;
  Clocks clocks_;
};

}  // namespace bufmap::detail::pool
