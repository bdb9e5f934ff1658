// Listing pages, and waiting for them. To write or drop a range, a client first lists its tags,
// with no I/O and no wait for any, and then deals with each by its tag, wherever it has moved
// meanwhile.
#pragma once

#include <bit>
#include <optional>

#include "pool/page_list.hpp"
#include "pool/reads.hpp"

namespace bufmap::detail::pool {

inline constexpr std::uint64_t kFewLookups = 16;  // So many cost less than any other way to list.

template <class Design>
class Finder {
 public:
  Finder(Session<Design>& session, Reads<Design>& reads) noexcept
      : session_(session), reads_(reads) {}

  Status list_pages(const std::optional<Range>& range, Word flags, PageList& list) noexcept;
  // How many lookups list_pages() makes for the range, or nothing if it scans.
  std::optional<std::uint64_t> count_lookups(const Range& range) const noexcept {
    const std::optional<Blocks> blocks = blocks_to_look_up(range);
    return blocks ? std::optional(blocks->count()) : std::nullopt;
  }
  Result<BufferId> await_idle_page(const Tag& tag, Word& seen) noexcept;
  Status await_pinnable(BufferId buffer, const Key& key) noexcept;

 private:
  struct Blocks {
    std::uint64_t count() const noexcept {
      return (start <= last ? last - start + 1 : 0) * static_cast<unsigned>(std::popcount(forks));
    }

    std::uint32_t forks;  // As an Extent has them.
    std::uint64_t start, last;
  };

  std::optional<Blocks> blocks_to_look_up(const Range& range) const noexcept;
  Status look_up_pages(const Range& range, Blocks blocks, Word flags, PageList& list) noexcept;
  Status scan_for_pages(const std::optional<Range>& range, Word flags,
                        PageList& list) const noexcept;

  Session<Design>& session_;
  Reads<Design>& reads_;
  const Shared<Design>& pool_ = session_.pool;
};

// It returns nothing if a scan would be faster.
template <class Design>
auto Finder<Design>::blocks_to_look_up(const Range& range) const noexcept -> std::optional<Blocks> {
  constexpr std::uint64_t kScannedPerLookup = 16;
  const auto& [scope, first, last_block] = range.fields();
  auto [forks, last] = pool_.extent(first).bounds();
  std::uint64_t start = 0;
  if (scope != BUFMAP_SCOPE_RELATION) {
    forks &= Extent::fork_bit(first.fork);
  }
  if (scope == BUFMAP_SCOPE_BLOCKS) {
    start = first.block;
    last = std::min(last, last_block);
  }
  const Blocks blocks{forks, start, last};
  if (scope == BUFMAP_SCOPE_DATABASE ||
      (scope == BUFMAP_SCOPE_RELATION && (forks & Extent::kOtherForks) != 0) ||
      blocks.count() > kFewLookups + pool_.config.buffers / kScannedPerLookup) {
    return std::nullopt;
  }
  return blocks;
}

template <class Design>
Status Finder<Design>::look_up_pages(const Range& range, Blocks blocks, Word flags,
                                     PageList& list) noexcept {
  const auto& [scope, first, last_block] = range.fields();
  auto [forks, start, last] = blocks;
  Status status = Status::ok;
  for (Tag tag = first; forks != 0; forks &= forks - 1) {
    tag.fork = scope == BUFMAP_SCOPE_RELATION ? std::countr_zero(forks) : first.fork;
    for (std::uint64_t block = start; block <= last && status == Status::ok; ++block) {
      tag.block = static_cast<std::uint32_t>(block);
      const BufferId buffer = session_.lookup(tag);
      if (pool_.has(buffer) && (pool_.descriptor(buffer).state() & flags) != 0) {
        status = list.add(tag, buffer);
      }
    }
  }
  return status;
}

template <class Design>
Status Finder<Design>::scan_for_pages(const std::optional<Range>& range, Word flags,
                                      PageList& list) const noexcept {
  Status status = Status::ok;
  for (BufferId buffer = 0; buffer < pool_.buffers && status == Status::ok; ++buffer) {
    const Descriptor& descriptor = pool_.descriptor(buffer);
    if ((descriptor.state() & flags) == 0) {
      continue;
    }
    if (const Tag tag = descriptor.key().tag(); !range || range->contains(tag)) {
      status = list.add(tag, buffer);
    }
  }
  fence(acquire);  // Pairs with the fence in Descriptor::set_key().
  return status;
}

// Lists each page of the range, or of the pool, whose state has one of `flags` throughout the call.
// It may list other tags of the range too.
template <class Design>
Status Finder<Design>::list_pages(const std::optional<Range>& range, Word flags,
                                  PageList& list) noexcept {
  const auto scan = [&] {
    list.keep_first(0);
    const std::optional<Blocks> blocks = range ? blocks_to_look_up(*range) : std::nullopt;
    return blocks ? look_up_pages(*range, *blocks, flags, list)
                  : scan_for_pages(range, flags, list);
  };
  // Small drops and flushes would all queue for the lock, so it is taken only after a move.
  MoveJournal& moves = pool_.control->moves;
  const std::uint64_t count = moves.count();
  Status status = scan();
  if (status == Status::ok && !moves.is_unchanged(count) &&
      (status = session_.await_lock(moves.lock)) == Status::ok) {
    status = scan();
    moves.lock.unlock();
  }
  return status;
}

// Waits until the page is open, unclaimed and not being written, and returns its buffer and, in
// `seen`, its state at that moment. The result is BUFMAP_NONE if the pool does not have the page.
template <class Design>
Result<BufferId> Finder<Design>::await_idle_page(const Tag& tag, Word& seen) noexcept {
  const Key key = Key::of(tag);
  for (;;) {
    const BufferId buffer = session_.lookup(tag);
    if (!pool_.has(buffer)) {
      return buffer == BUFMAP_NONE ? Result<BufferId>(buffer) : Status::corrupt;
    }
    reads_.end_read_ahead(buffer, key);
    Descriptor& descriptor = pool_.descriptor(buffer);
    const std::uint64_t version = descriptor.version();
    seen = descriptor.state();
    if ((seen & (kClaimed | kWriting)) != 0) {
      const auto may_retry = [&](Word now) {
        // During a move, the table may name a buffer that has the other page's tag.
        return (now & (kClaimed | kWriting)) == 0 ||
               (!descriptor.holds(key) && session_.lookup(tag) != buffer);
      };
      if (const Status status = session_.await_io(descriptor, may_retry); status != Status::ok) {
        return status;
      }
    } else if ((seen & kValid) != 0 && descriptor.holds(key) && descriptor.is_unchanged(version)) {
      return buffer;
    }
  }
}

// Waits while the buffer that a lookup named is closed or barred.
template <class Design>
Status Finder<Design>::await_pinnable(BufferId buffer, const Key& key) noexcept {
  if (!pool_.has(buffer)) {
    return Status::corrupt;
  }
  reads_.end_read_ahead(buffer, key);
  Descriptor& descriptor = pool_.descriptor(buffer);
  const auto may_retry = [&](Word seen) {
    const bool barred = (seen & kValid) != 0 ? (seen & kBarsPins) != 0 : (seen & kClaimed) != 0;
    // During a move, the table may name a buffer that has the other page's tag.
    return !barred || (!descriptor.holds(key) && session_.lookup(key.tag()) != buffer);
  };
  return may_retry(descriptor.state()) ? Status::ok : session_.await_io(descriptor, may_retry);
}

}  // namespace bufmap::detail::pool
