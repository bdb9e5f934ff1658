// A pool's size is fixed by its first layout, so the later parts must fit in what that left over.
#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "pool/instance.hpp"

namespace bufmap::test {
namespace {

testing::AssertionResult parts_fit(const BufferPool::Config& config, std::size_t shift) {
  namespace pool = detail::pool;
  const pool::Layout layout = detail::SharedPool::plan(config, shift);
  std::pair<std::size_t, std::size_t> parts[] = {
      {0, sizeof(pool::Header)},
      {sizeof(pool::Header), detail::HazardSlots::bytes(config.max_clients)},
      {layout.records, config.max_clients * sizeof(pool::ClientRecord)},
      {layout.descriptors, config.buffers * sizeof(pool::Descriptor)},
      {layout.io, config.buffers * sizeof(pool::BufferIo)},
      {layout.map, layout.map_bytes},
      {layout.pages, config.buffers * config.page_size},
      {layout.replacement, pool::Replacement::bytes(config.buffers)},
      {layout.control, sizeof(pool::Control)},
      {layout.dirty, pool::DirtySet::bytes(config.buffers)},
      {layout.extents, layout.extent_count * sizeof(pool::Extent)},
      {layout.hints, layout.hint_sets * sizeof(pool::Hints::Set)},
      {*BufferPool::bytes(config), 0}};
  std::ranges::sort(parts);
  std::size_t end = 0;
  for (const auto& [begin, bytes] : parts) {
    if (begin < end || begin % (begin == layout.io ? 64 : detail::kLineBytes) != 0) {
      return testing::AssertionFailure() << "the part at " << begin << " follows one up to " << end;
    }
    end = begin + bytes;
  }
  if (end != *BufferPool::bytes(config) ||
      (shift + layout.pages) % std::min(config.page_size, 4096U) != 0) {
    return testing::AssertionFailure() << "the pages are at " << layout.pages << " of " << end;
  }
  return layout.hint_sets >= config.buffers
             ? testing::AssertionSuccess()
             : testing::AssertionFailure() << "only " << layout.hint_sets << " sets of hints";
}

TEST(PoolLayout, ThePartsFitAndDoNotOverlapAtAnySizeOrAddress) {
  for (std::size_t buffers = 1; buffers < 400'000'000; buffers += buffers < 400 ? 1 : buffers / 3) {
    for (const std::size_t clients : {1U, 2U, 7U, 100U}) {
      for (const std::uint32_t page_size : {512U, 1024U, 2048U, 4096U, 65536U}) {
        for (std::size_t shift = 0; shift < std::min(page_size, 4096U); shift += kAlignment) {
          ASSERT_TRUE(parts_fit({buffers, clients, page_size}, shift))
              << buffers << " buffers of " << page_size << ", " << clients << " clients, shift "
              << shift;
        }
      }
    }
  }
}

}  // namespace
}  // namespace bufmap::test
