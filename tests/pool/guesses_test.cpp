// How often a get guesses its buffer: from the hints, and in a large pool from predicted frames.
#include <random>

#include "fixture.hpp"
#include "pool/instance.hpp"

namespace bufmap::test {
namespace {

class PoolGuesses : public PoolTest {
 protected:
  // Every block of every relation exists, and has the value zero.
  PoolClient start_endless(std::size_t buffers) {
    any_.read = [](const Tag& tag, std::span<std::byte> page) {
      put(page, tag, 0);
      return Status::ok;
    };
    any_.write = [](const Tag&, auto /*page*/) { return Status::write_failed; };
    start(buffers, BufferPool::kNeverHot);
    return *pool().attach(make_storage(any_));
  }
  detail::SharedPool shared() const { return *detail::SharedPool::open(memory()); }

  std::vector<BufferPool::CachedPage> cached() {
    std::vector<BufferPool::CachedPage> pages(stats().used);
    EXPECT_EQ(*pool().list(0, pages), pages.size());
    return pages;
  }
  void read_cached(PoolClient& client) {
    for (const BufferPool::CachedPage& page : cached()) {
      ASSERT_EQ(value_of(client, page.tag), 0U);
    }
  }
  double hinted_share() {
    const detail::pool::Hints hints = shared().hints;
    const std::vector pages = cached();
    const auto is_hinted = [&](const BufferPool::CachedPage& page) {
      BufferId hint = BUFMAP_NONE;
      return hints.find(detail::pool::Position(page.tag), hint) && hint == page.buffer;
    };
    return static_cast<double>(std::ranges::count_if(pages, is_hinted)) /
           static_cast<double>(pages.size());
  }

 private:
  FakeStorage any_{kPageSize};
};

TEST_F(PoolGuesses, HintsFindNearlyEveryPageAfterChurn) {
  constexpr std::uint32_t kBuffers = 2048;
  std::vector<std::pair<std::string, std::function<Tag(std::uint32_t)>>> patterns = {
      {"scattered blocks", [](std::uint32_t i) { return block(i * i * 31 + i); }},
      {"relations of one block", [](std::uint32_t i) { return block(0, 16384 + i); }},
      {"short relations", [](std::uint32_t i) { return block(i % 8, 16384 + i / 8); }},
      {"databases that are alike",
       [](std::uint32_t i) {
         return Tag{1663, i / 64, 1247 + i % 16, 0, i / 16 % 4};
       }},
      {"forks", [](std::uint32_t i) {
         return Tag{1, 2, i / 64, static_cast<int>(i % 4), i / 4 % 16};
       }}};
  for (const std::uint32_t stride : {1U, 2U, 16U, 100U, 1024U, 131072U}) {
    patterns.emplace_back("a stride of " + std::to_string(stride),
                          [=](std::uint32_t i) { return block(i * stride); });
  }
  for (const auto& [name, tag_of] : patterns) {
    PoolClient client = start_endless(kBuffers);
    std::mt19937 random(1);
    for (std::uint32_t i = 0; i < 5 * kBuffers; ++i) {
      ASSERT_TRUE(client.get(tag_of(static_cast<std::uint32_t>(random()) % (4 * kBuffers))));
    }
    read_cached(client);
    EXPECT_GE(hinted_share(), 0.95) << name;
  }
}

TEST_F(PoolGuesses, HintsMendThemselvesFromAnyContents) {
  constexpr std::uint32_t kBuffers = 256;
  PoolClient client = start_endless(kBuffers);
  for (std::uint32_t i = 0; i < kBuffers; ++i) {
    ASSERT_TRUE(client.get(block(i)));
  }
  const detail::pool::Hints hints = shared().hints;
  std::mt19937 random(1);
  enum { kZeros, kJunk, kWrongBuffers };
  for (const int contents : {kZeros, kJunk, kWrongBuffers}) {
    for (const BufferPool::CachedPage& page : cached()) {
      const detail::pool::Position position(page.tag);
      for (auto& way : hints.set_of(position).ways) {
        const auto word = static_cast<std::uint32_t>(contents == kZeros ? 0 : random());
        way.store(contents == kWrongBuffers ? position.fingerprint ^ word % kBuffers : word,
                  detail::relaxed);
      }
    }
    ASSERT_LT(hinted_share(), 0.05);
    // Junk looks like other pages' words, which few lookups displace.
    for (int pass = 0; pass < (contents == kJunk ? 100 : 1); ++pass) {
      read_cached(client);
    }
    EXPECT_GE(hinted_share(), 0.95) << contents;
  }
  EXPECT_EQ(stats().reads, kBuffers);
  EXPECT_EQ(stats().pins, 0U);
}

TEST_F(PoolGuesses, APageThatIsOnlyViewedMovesToAPredictedFrame) {
  constexpr std::uint32_t kPages = 200;
  PoolClient client = start_endless(detail::SharedPool::kFewestPredicted);
  ASSERT_EQ(client.resize(kPages), Status::ok);
  for (std::uint32_t i = 0; i < kPages; ++i) {
    ASSERT_TRUE(client.get(block(i)));
  }
  ASSERT_EQ(client.resize(std::size_t{2} * kPages), Status::ok);  // They now prefer other buffers.
  const auto at_home = [&, large = shared()] {
    return std::ranges::count_if(cached(), [&](const BufferPool::CachedPage& page) {
      return large.homes(detail::Key::of(page.tag)).has(page.buffer);
    });
  };
  ASSERT_LT(at_home(), kPages / 10);
  for (std::uint32_t i = 0; i < 8 * kPages; ++i) {
    const BufferPool::View view = *client.view(block(i % kPages));
    ASSERT_EQ(value_in(view.data(), block(i % kPages)), 0U);
    ASSERT_TRUE(view.is_current());
  }
  EXPECT_GE(at_home(), kPages * 95 / 100);
}

}  // namespace
}  // namespace bufmap::test
