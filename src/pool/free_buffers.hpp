// Finds the buffers that hold no page, so that no page is evicted while one is left.
//
// There are three levels of bits: one for each buffer, one for each lane, and one for each of up to
// 64 groups of lanes, which share a word. A set bit says that nothing under it is free. A clear bit
// says nothing, so zeros suit any pool.
//
// Whoever sets a bit then looks under it again, and whoever frees a buffer then clears the bits
// above it. Both change the bit by an acq_rel read-modify-write, so either the setter sees the free
// buffer, or the clearing comes last. A client that dies between two steps can leave a free buffer
// hidden, until its turn for eviction comes. Nothing waits.
#pragma once

#include <bufmap/tag.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "pool/lane.hpp"

namespace bufmap::detail::pool {

class FreeBuffers {
 public:
  using Bits = Atomic<std::uint64_t>;

  static constexpr std::size_t lane_words(std::size_t buffers) noexcept {
    return (Lane::count_for(buffers) + kBits - 1) / kBits;
  }

  FreeBuffers(Bits* group_bits, Bits* lane_bits, Lane* lanes, std::size_t buffers) noexcept
      : group_bits_(group_bits), lane_bits_(lane_bits), lanes_(lanes), buffers_(buffers) {}

  bool is_empty() const noexcept { return group_bits_->load(relaxed) == ~std::uint64_t{0}; }

  // Offers the buffers that may be free to `bool try_take(buffer)`, from lane `first` on, until it
  // takes one. If it refuses a buffer that is free later, add() must be called then.
  template <class TryTake>
  [[gnu::noinline]] BufferId take(std::size_t first, TryTake try_take) const noexcept {
    const std::size_t start = group_of(first);
    const std::uint64_t open = ~group_bits_->load(relaxed) & all_groups();
    for (auto rest = std::rotr(open, static_cast<int>(start)); rest != 0; rest &= rest - 1) {
      if (const BufferId buffer =
              take_in_group((start + lowest_bit(rest)) % kBits, first, try_take);
          buffer != BUFMAP_NONE) {
        return buffer;
      }
    }
    return BUFMAP_NONE;
  }

  // The caller has claimed a free buffer. Returns how many others in its lane may be free.
  unsigned remove(BufferId buffer) const noexcept {
    const std::size_t lane = static_cast<std::size_t>(buffer) / Lane::kBuffers;
    lanes_[lane].occupied().fetch_or(bit(static_cast<std::size_t>(buffer)), acq_rel);
    return static_cast<unsigned>(std::popcount(open_buffers(lane)));
  }

  // The buffer has become free.
  void add(BufferId buffer) const noexcept {
    const std::size_t lane = static_cast<std::size_t>(buffer) / Lane::kBuffers;
    lanes_[lane].occupied().fetch_and(~bit(static_cast<std::size_t>(buffer)), acq_rel);
    open_lane(lane);
  }

 private:
  static constexpr std::size_t kBits = 64;

  static std::uint64_t bit(std::size_t index) noexcept { return std::uint64_t{1} << index % kBits; }
  static std::uint64_t first_bits(std::size_t count) noexcept {
    return count < kBits ? bit(count) - 1 : ~std::uint64_t{0};
  }
  static std::uint64_t clear_bits(const Bits& word, std::size_t count) noexcept {
    return ~word.load(relaxed) & first_bits(count);
  }
  // Word w of the lanes' bits is in group w % 64.
  static std::size_t group_of(std::size_t lane) noexcept { return lane / kBits % kBits; }
  std::uint64_t all_groups() const noexcept { return first_bits(lane_words(buffers_)); }
  std::uint64_t open_lanes(std::size_t word) const noexcept {
    return clear_bits(lane_bits_[word], Lane::count_for(buffers_) - word * kBits);
  }
  std::uint64_t open_buffers(std::size_t lane) const noexcept {
    return clear_bits(lanes_[lane].occupied(), Lane::size_of(lane, buffers_));
  }

  template <class TryTake>
  BufferId take_in_group(std::size_t group, std::size_t first, TryTake& try_take) const noexcept {
    const std::size_t words = lane_words(buffers_);
    for (std::size_t word = group; word < words; word += kBits) {
      const int start = static_cast<int>(first % kBits);
      for (auto rest = std::rotr(open_lanes(word), start); rest != 0; rest &= rest - 1) {
        const std::size_t lane = word * kBits + (first + lowest_bit(rest)) % kBits;
        if (const BufferId buffer = take_in_lane(lane, try_take); buffer != BUFMAP_NONE) {
          return buffer;
        }
      }
    }
    group_bits_->fetch_or(bit(group) | ~all_groups(), acq_rel);
    for (std::size_t word = group; word < words; word += kBits) {
      if (open_lanes(word) != 0) {
        open_group(group);
        break;
      }
    }
    return BUFMAP_NONE;
  }

  template <class TryTake>
  BufferId take_in_lane(std::size_t lane, TryTake& try_take) const noexcept {
    for (std::uint64_t rest = open_buffers(lane); rest != 0; rest &= rest - 1) {
      const std::size_t buffer = lane * Lane::kBuffers + lowest_bit(rest);
      lanes_[lane].occupied().fetch_or(bit(buffer), acq_rel);
      if (try_take(static_cast<BufferId>(buffer))) {
        return static_cast<BufferId>(buffer);
      }
    }
    lane_bits_[lane / kBits].fetch_or(bit(lane), acq_rel);
    if (open_buffers(lane) != 0) {
      open_lane(lane);
    }
    return BUFMAP_NONE;
  }

  void open_lane(std::size_t lane) const noexcept {
    // If the lane was open, so is its group, or whoever opened it is about to see to that.
    if ((lane_bits_[lane / kBits].fetch_and(~bit(lane), acq_rel) & bit(lane)) != 0) {
      open_group(group_of(lane));
    }
  }
  void open_group(std::size_t group) const noexcept {
    group_bits_->fetch_and(~bit(group), acq_rel);
  }

  Bits* group_bits_;
  Bits* lane_bits_;
  Lane* lanes_;
  std::size_t buffers_;
};

}  // namespace bufmap::detail::pool
