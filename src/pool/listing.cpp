// What an observer can learn of a pool without a client. Nothing here writes.
#include <algorithm>

#include "pool/conversion.hpp"
#include "pool/instance.hpp"

namespace bufmap {
namespace {

using detail::SharedPool;

constexpr std::uint32_t kOldestObserved = 2;

// Nothing if the buffer has no page, or changed while it was read.
std::optional<BufferPool::CachedPage> describe_buffer(const SharedPool& pool, BufferId buffer) {
  using namespace detail::pool;
  const Descriptor& descriptor = pool.descriptor(buffer);
  for (int tries = 0; tries < 100; ++tries) {
    const std::uint64_t version = descriptor.version();
    const Word state = descriptor.state();
    if ((state & kValid) == 0) {
      break;
    }
    const auto flag = [state](Word bit, std::uint32_t name) {
      return (state & bit) != 0 ? name : 0;
    };
    BufferPool::CachedPage page{};
    page.tag = descriptor.key().tag();
    page.buffer = buffer;
    const SharedPool::HolderCount holders = pool.count_holders(buffer);
    page.pins = holders.pins;
    page.readers = holders.readers;
    page.flags = flag(kDirty, BUFMAP_PAGE_DIRTY) | flag(kWriting, BUFMAP_PAGE_WRITING) |
                 flag(kWriter, BUFMAP_PAGE_EXCLUSIVE) | flag(kHot, BUFMAP_PAGE_HOT);
    if (descriptor.is_unchanged(version)) {
      return page;
    }
  }
  return std::nullopt;
}

}  // namespace

BufferPool::Stats BufferPool::stats() const noexcept {
  const Result<SharedPool> pool = SharedPool::open(memory_, kOldestObserved);
  return pool ? pool->stats() : detail::pool::version1_stats(memory_, config_);
}

Result<BufferPool::Counters> BufferPool::counters() const noexcept {
  const Result<SharedPool> pool = SharedPool::open(memory_, kOldestObserved);
  return pool ? Result<Counters>(pool->counters()) : pool.status();
}

Result<std::size_t> BufferPool::list(BufferId first, std::span<CachedPage> pages) const noexcept {
  const Result<SharedPool> pool = SharedPool::open(memory_, kOldestObserved);
  if (!pool || first < 0) {
    return pool ? Status::negative_id : pool.status();
  }
  std::size_t count = 0;
  for (BufferId buffer = first; buffer < pool->buffers && count < pages.size(); ++buffer) {
    if (const std::optional<CachedPage> page = describe_buffer(*pool, buffer)) {
      pages[count++] = *page;
    }
  }
  const std::span listed = pages.first(count);
  pool->for_each_slot([&](detail::pool::PinName name) {
    const BufferId buffer = name.buffer();
    if (const auto page = std::ranges::lower_bound(listed, buffer, {}, &CachedPage::buffer);
        page != listed.end() && page->buffer == buffer) {
      ++page->pins;
      page->readers += name.mode() == LockMode::shared ? 1U : 0U;
    }
  });
  pool->for_each_in_overflow([&](std::uint32_t client) {
    for (CachedPage& page : listed) {
      const detail::pool::PinBits bits = pool->overflow.bits(client, page.buffer);
      page.pins += bits & detail::pool::kPinBit;
      page.readers += bits / detail::pool::kReadBit;
    }
  });
  return count;
}

}  // namespace bufmap
