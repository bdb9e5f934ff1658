// The pool suite's steady loads, its B+tree, and the array that is its rival.
#include "pool/btree_pages.hpp"

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <map>
#include <thread>

namespace bufmap::bench::pool {
namespace {

constexpr std::uint32_t kSmallPage = 512;

TEST(SteadyLoads, HaveTheirStatedShapes) {
  constexpr std::uint32_t kPages = 500, kGroups = 200;
  for (const auto& [load, to_a_fifth] :
       {std::pair(Load::steady_uniform, 0.2), {Load::steady_skewed, 0.8}}) {
    Random random(1);
    std::array<std::uint32_t, kDraws> requests{};
    std::map<std::uint32_t, unsigned> counts;
    double writes = 0, favoured = 0, favoured_writes = 0;
    for (unsigned group = 0; group < kGroups; ++group) {
      Work{load, kPages, {}, 0}.draw(random, requests);
      for (const std::uint32_t request : requests) {
        const bool is_favoured = request % kWrite < kPages / 5;
        ++counts[request % kWrite];
        writes += request >= kWrite ? 1 : 0;
        favoured += is_favoured ? 1 : 0;
        favoured_writes += is_favoured && request >= kWrite ? 1 : 0;
      }
    }
    EXPECT_EQ(counts.size(), kPages);
    EXPECT_EQ(counts.rbegin()->first, kPages - 1);
    EXPECT_NEAR(writes / (kGroups * kDraws), 0.1, 0.005);
    EXPECT_NEAR(favoured / (kGroups * kDraws), to_a_fifth, 0.01);
    EXPECT_NEAR(favoured_writes / writes, to_a_fifth, 0.02);
  }
}

std::size_t pages_with_memory(Memory memory) {
  std::vector<unsigned char> present(memory.size() / static_cast<std::size_t>(getpagesize()));
  EXPECT_EQ(mincore(memory.data(), memory.size(), present.data()), 0);
  return static_cast<std::size_t>(
      std::ranges::count_if(present, [](unsigned char flags) { return (flags & 1) != 0; }));
}

TEST(VirtualArray, UsesOnlyItsBuffersAndKeepsAPageThatIsInUse) {
  constexpr std::uint32_t kBuffers = 64, kPages = 1000;
  const btree::File file(kPages, kSmallPage, Mapping::Kind::small_pages);
  for (const Mapping::Kind kind : {Mapping::Kind::huge_pages, Mapping::Kind::shared}) {
    const VirtualArray array({kBuffers, kSmallPage, 1, kind, kPages});
    btree::Transfers transfers{file};
    btree::ArrayPages pages(array, transfers);
    for (btree::Block block = 1; block < kPages; ++block) {
      pages.view(block);
      pages.view(btree::kRoot);
    }
    EXPECT_EQ(pages_with_memory(array.memory()), kBuffers);
    EXPECT_LE(transfers.misses, kPages + 1);  // The clock's first turn finds no page unused.
  }
}

template <class Pages>
class BTreeOn : public testing::Test {
 protected:
  static constexpr btree::Block kLeaves = 28;  // The root has room for only three more.

  btree::File file_{kLeaves, kSmallPage, Mapping::Kind::small_pages};
  typename Pages::Cache cache_{Shape{16, kSmallPage, 4, Mapping::Kind::small_pages, file_.room()}};
};

using TreeCaches = testing::Types<btree::BufmapPages, btree::ArrayPages>;
TYPED_TEST_SUITE(BTreeOn, TreeCaches, );

TYPED_TEST(BTreeOn, ClientsLoseNoChangeWhileNodesSplitAndLeaveTheCache) {
  constexpr unsigned kClients = 3, kSteps = 5000;
  const auto keys = static_cast<std::uint32_t>(2 * this->file_.even_keys());
  std::vector<std::atomic<unsigned>> changes(keys);
  const auto work = [&](unsigned seed) {
    btree::User<TypeParam> user(this->cache_, this->file_);
    Random random(seed);
    for (unsigned step = 0; step < kSteps; ++step) {
      const btree::Key key = random.below(keys);
      ASSERT_TRUE(user.change(key) && user.look_up(key)) << key;
      ++changes[key];
    }
  };
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < kClients; ++seed) {
    threads.emplace_back(work, seed);
  }
  threads.clear();

  btree::User<TypeParam> user(this->cache_, this->file_);
  for (btree::Key key = 0; key < keys; ++key) {
    const btree::Value value = btree::first_value(key) + changes[key];
    const bool exists = key % 2 == 0 || changes[key] != 0;
    ASSERT_EQ(user.tree().find(key), exists ? std::optional(value) : std::nullopt) << key;
  }
  EXPECT_EQ(user.tree().find(keys), std::nullopt);
  EXPECT_GT(user.misses(), this->kLeaves);
  EXPECT_GT(this->file_.blocks(), 2 * this->kLeaves);
}

TYPED_TEST(BTreeOn, StepsNoticeAWrongValueAndALostKey) {
  const std::span<btree::Entry> first_leaf = btree::Node::at(this->file_.page(1)).entries();
  first_leaf[1].value = first_leaf[0].value;
  first_leaf[3].key += 1;
  btree::User<TypeParam> user(this->cache_, this->file_);
  EXPECT_TRUE(user.look_up(0) && user.change(0) && user.change(1));
  for (const btree::Key key : {2U, 6U}) {
    EXPECT_FALSE(user.look_up(key)) << key;
    EXPECT_FALSE(user.change(key)) << key;
  }
}

// Lets another client work at one moment of a descent: before or after one of its views is taken.
template <class Pages>
struct Interrupted : Pages {
  using Pages::Pages;

  typename Pages::View view(btree::Block block) {
    pause();
    const typename Pages::View taken = Pages::view(block);
    pause();
    return taken;
  }
  void pause() {
    if (moments_left-- == 0) {
      meanwhile();
    }
  }

  int moments_left = 0;
  std::function<void()> meanwhile;
};

TYPED_TEST(BTreeOn, ADescentNoticesASplitAtEachMoment) {
  for (int moment = 0; moment < 8; ++moment) {
    const btree::File file(2, kSmallPage, Mapping::Kind::small_pages);
    const typename TypeParam::Cache cache({64, kSmallPage, 2, Mapping::Kind::small_pages, 64});
    const btree::Key last = 2 * (file.even_keys() - 1);
    btree::User<TypeParam> other(cache, file);
    btree::Transfers transfers{file};
    Interrupted<TypeParam> pages(cache, transfers);
    pages.moments_left = moment / 2;
    pages.meanwhile = [&] {
      for (btree::Key key = 1; key < last; key += 2) {
        other.change(key);
      }
    };
    btree::Tree tree(pages, kSmallPage);
    const btree::Value added = moment % 2 == 0 ? 0 : 7;
    if (added != 0) {
      tree.put(last, [&](std::optional<btree::Value> old) { return old.value_or(0) + added; });
    }
    EXPECT_EQ(tree.find(last), btree::first_value(last) + added) << moment;
    EXPECT_GT(file.blocks(), 3U) << moment;
  }
}

}  // namespace
}  // namespace bufmap::bench::pool
