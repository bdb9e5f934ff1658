// Reading a viewed page where it lies, and turning the view into a lock.
#include "fixture.hpp"
#include "pool/instance.hpp"
#include "support/clients.hpp"

namespace bufmap::test {
namespace {

class PoolViews : public PoolTest {
 protected:
  using View = BufferPool::View;

  PoolViews() { make_relation(3); }

  View view_of(const Tag& tag, std::uint64_t value) {
    set_value(client, tag, value);
    return *client.view(tag);
  }

  PoolClient client = start(2, BufferPool::kNeverHot);
};

TEST_F(PoolViews, ALoadReadsInPlaceAndGivesZerosOutsideThePage) {
  const View view = view_of(block(0), 7);
  EXPECT_EQ(view.data().data(), client.get_shared(block(0))->data().data());
  EXPECT_EQ(view.data().size(), kPageSize);
  EXPECT_EQ(view.load<std::uint64_t>(0), 7U);
  EXPECT_EQ(view.load<std::uint64_t>(kPageSize - 8), page_word(block(0), 7, kPageSize / 8 - 1));
  std::uint32_t unaligned = 0;
  bufmap_page_peek(&unaligned, &view.data()[11], sizeof unaligned);
  EXPECT_NE(unaligned, 0U);
  EXPECT_EQ(view.load<std::uint32_t>(11), unaligned);
  for (const std::size_t offset : {kPageSize - 7UL, kPageSize + 0UL, SIZE_MAX - 3, SIZE_MAX}) {
    EXPECT_EQ(view.load<std::uint64_t>(offset), 0U) << offset;
  }
  using TooLarge = std::array<char, kPageSize + 1>;
  EXPECT_EQ(view.load<TooLarge>(0), TooLarge{});
  EXPECT_TRUE(view.is_current());
  EXPECT_EQ(View().load<char>(0), 0);
  EXPECT_TRUE(View().data().empty());
}

TEST_F(PoolViews, NoneBeginsUnderTheLockThatAPageWasLoadedWith) {
  const std::function<Result<Page>()> loads[] = {[&] { return client.get_exclusive(block(0)); },
                                                 [&] { return client.get_zeroed(block(1)); },
                                                 [&] { return client.extend(block(0)); }};
  for (const auto& load : loads) {
    Page page = *load();
    const Tag tag = page.tag();
    EXPECT_EQ(client.view(tag).status(), Status::page_changed) << tag.block;
    page.release();
    EXPECT_TRUE(client.view(tag)->is_current());
  }
}

TEST_F(PoolViews, AnUpgradeTakesEachModeAndOnlyTheExclusiveOneEndsTheView) {
  const View view = view_of(block(0), 7);
  PoolClient other = attach();
  Page rival = *other.get(block(0));
  for (const LockMode mode : {LockMode::none, LockMode::shared, LockMode::exclusive}) {
    const Page page = *client.upgrade(view, mode);
    EXPECT_EQ(page.tag(), block(0));
    EXPECT_EQ(stats().pins, 2U);
    EXPECT_EQ(view.is_current(), mode != LockMode::exclusive);
    const bool shares = rival.try_lock_shared();
    EXPECT_EQ(shares, mode != LockMode::exclusive);
    if (shares) {
      rival.unlock();
    }
    EXPECT_TRUE(mode == LockMode::none || !rival.try_lock());
  }
  EXPECT_EQ(client.upgrade(view, LockMode::shared).status(), Status::page_changed);
  EXPECT_EQ(stats().pins, 1U);
}

TEST_F(PoolViews, AnUpgradeFailsAtOnceAfterAWriteAnEvictionOrADrop) {
  Page locked;
  const std::function<void()> ends[] = {
      [&] { locked = *client.get_exclusive(block(0)); }, [&] { set_value(client, block(0), 8); },
      [&] {
        Page others[2];
        EXPECT_EQ(client.get_range(block(1), others), Status::ok);
      },
      [&] { EXPECT_EQ(client.truncate(block(0), 0), Status::ok); }};
  for (const auto& end : ends) {
    const View view = view_of(block(0), 7);
    end();
    for (const LockMode mode : {LockMode::none, LockMode::shared, LockMode::exclusive}) {
      EXPECT_EQ(client.upgrade(view, mode).status(), Status::page_changed);
    }
    locked.release();
    EXPECT_EQ(stats().pins, 0U);
  }
}

// The reader may itself be waiting for a page that the upgrader holds.
TEST_F(PoolViews, AnUpgradeWaitsForNoReader) {
  const View view = view_of(block(0), 7);
  PoolClient reader = attach();
  Page page = *reader.get_shared(block(0));
  EXPECT_EQ(client.upgrade(view, LockMode::exclusive).status(), Status::page_changed);
  EXPECT_EQ(stats().pins, 1U);
  page.release();
  EXPECT_TRUE(client.upgrade(view, LockMode::exclusive));
}

TEST_F(PoolViews, AnyClientOfItsPoolMayUpgradeAViewAndNoneOfAnother) {
  const View view = view_of(block(0), 7);
  EXPECT_EQ(value_in(attach().upgrade(view, LockMode::shared)->data(), block(0)), 7U);
  EXPECT_EQ(client.upgrade(View(), LockMode::shared).status(), Status::not_cached);

  Placed<BufferPool> twin({2, 16, kPageSize});
  PoolClient stranger = *twin->attach(make_storage(hooks));
  set_value(stranger, block(0), 9);
  ASSERT_EQ(stranger.view(block(0))->buffer(), view.buffer());
  EXPECT_EQ(stranger.upgrade(view, LockMode::shared).status(), Status::not_cached);
  EXPECT_EQ(twin->stats().pins + stats().pins, 0U);
}

TEST_F(PoolViews, AForkedChildMayReadAnInheritedViewButNotLockIt) {
  const View view = view_of(block(0), 7);
  const std::vector<std::byte> before(memory().begin(), memory().end());
  Child child([&] {
    EXPECT_EQ(view.load<std::uint64_t>(0), 7U);
    EXPECT_TRUE(view.is_current());
    EXPECT_EQ(client.upgrade(view, LockMode::exclusive).status(), Status::inherited);
    EXPECT_EQ(client.view(block(0)).status(), Status::inherited);
  });
  ASSERT_TRUE(child.succeeded());
  EXPECT_TRUE(std::ranges::equal(before, memory()));
}

// Each write depends on a value that was read with no lock.
TEST_F(PoolViews, UpgradesLoseNoUpdateBesideEvictions) {
  constexpr unsigned kClients = 2, kAdditions = 3000;
  run_threads(kClients, [&](unsigned /*index*/) {
    PoolClient own = attach();
    for (std::uint32_t added = 0; added < kAdditions;) {
      const Tag tag = block(added % 3);
      if (const Result<View> view = own.view(tag); !view) {
        ASSERT_TRUE(own.get_exclusive(tag));
      } else if (const auto value = view->load<std::uint64_t>(0);
                 Result<Page> page = own.upgrade(*view, LockMode::exclusive)) {
        put(page->modify(), tag, value + 1);
        ++added;
      }
    }
  });
  for (std::uint32_t i = 0; i < 3; ++i) {
    EXPECT_EQ(value_of(client, block(i)), kClients * kAdditions / 3);
  }
}

}  // namespace
}  // namespace bufmap::test
