// The example engine's descents take no lock, and still find their keys while the tree changes.
#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <random>
#include <thread>

#include "engine/tree.hpp"
#include "harness/temp_directory.hpp"
#include "support/scale.hpp"

namespace engine {
namespace {

class EngineDescent : public testing::Test {
 protected:
  EngineDescent() { database_.recover(); }

  bufmap::bench::TempDirectory scratch_;
  std::filesystem::path directory_ = scratch_.c_str();
  bufmap::FileStorage files_ =
      *bufmap::FileStorage::open((directory_ / "pages").c_str(), kPageSize);
  Database database_{directory_, files_, 64};
};

TEST_F(EngineDescent, StartsAgainIfTheChildWasSplitWhileItWaited) {
  constexpr Key kLast = Node::kCapacity;  // One more than the root can hold.
  Tree tree(database_);
  for (Key key = 0; key <= kLast; ++key) {
    tree.put(key, key + 1);
  }
  Client client = database_.attach();
  Node above = Node::at(client.get_shared(tag_of(kRoot))->data().data());
  Page child = *client.get_exclusive(tag_of(above.child_for(kLast)));

  const std::uint64_t waits = database_.pool().counters()->lock_waits;
  auto found = std::async(std::launch::async, [&] { return tree.get(kLast); });
  while (database_.pool().counters()->lock_waits == waits) {
    std::this_thread::yield();
  }
  // The reader holds nothing of the root, so it can be locked even now.
  Page root = *client.get_exclusive(tag_of(kRoot)), sibling = *client.extend(tag_of(kRoot));
  Node left = Node::at(child.data().data());
  const Node right = left.split();
  above.put(right.entries[0].key, sibling.tag().block);
  const auto store = [](Page page, const Node& node) {
    std::memcpy(page.modify().data(), &node, sizeof node);
  };
  store(std::move(sibling), right);
  store(std::move(root), above);
  store(std::move(child), left);
  EXPECT_EQ(found.get(), kLast + 1);
}

// Falling keys shift every entry of the leftmost leaf, where the reader mostly looks.
TEST_F(EngineDescent, FindsEveryKeyBesideAWriterThatShiftsSplitsAndEvicts) {
  constexpr Key kTop = bufmap::test::kSlowBuild ? 1500 : 5000;
  std::atomic<Key> lowest = kTop;
  Tree reader(database_);
  reader.put(2 * kTop, kTop);
  const std::jthread writer([&] {
    for (Tree tree(database_); lowest != 0; --lowest) {
      tree.put(2 * (lowest - 1), lowest - 1);
    }
  });
  std::mt19937_64 random(1);
  do {
    const Key first = lowest;
    const Key index = std::min(first + random() % (random() % 8 == 0 ? kTop : 16), kTop);
    ASSERT_EQ(reader.get(2 * index), index);
    ASSERT_EQ(reader.get(2 * index + 1), std::nullopt);
  } while (lowest != 0);
  EXPECT_GT(database_.pool().counters()->evictions, 0U);
}

}  // namespace
}  // namespace engine
