// The hazard domain's C API.
#include <bufmap/c/hazard.h>
#include <bufmap/detail/os/fatal.hpp>

#include <gtest/gtest.h>

#include "support/clients.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

class HazardCApi : public testing::Test {
 protected:
  HazardCApi() {
    EXPECT_EQ(bufmap_hazard_create(memory_.data(), memory_.size(), 2), BUFMAP_OK);
    EXPECT_EQ(bufmap_hazard_attach(memory_.data(), memory_.size(), add, &sum_, &client_),
              BUFMAP_OK);
  }
  ~HazardCApi() override { bufmap_hazard_detach(client_); }

  static void add(void* sum, std::uint64_t object) { *static_cast<std::uint64_t*>(sum) += object; }

  SharedMemory memory_{bufmap_hazard_bytes(2)};
  std::uint64_t sum_ = 0;
  bufmap_hazard_client* client_ = nullptr;
  bufmap_hazard_guard* guard_ = nullptr;
};

TEST_F(HazardCApi, GuardsProtectUntilResetOrReleased) {
  ASSERT_EQ(bufmap_hazard_acquire_guard(client_, &guard_), BUFMAP_OK);
  const std::uint64_t source = 5;
  EXPECT_EQ(bufmap_hazard_protect(guard_, &source), 5U);
  EXPECT_EQ(bufmap_hazard_retire(client_, 5), BUFMAP_OK);
  bufmap_hazard_collect(client_);
  EXPECT_EQ(bufmap_hazard_retired(memory_.data(), memory_.size()), 1);
  bufmap_hazard_reset(guard_);
  bufmap_hazard_set(guard_, 20);
  EXPECT_EQ(bufmap_hazard_retire(client_, 20), BUFMAP_OK);
  bufmap_hazard_collect(client_);
  EXPECT_EQ(sum_, 5U);
  bufmap_hazard_release_guard(guard_);
  bufmap_hazard_collect(client_);
  EXPECT_EQ(sum_, 25U);
}

TEST_F(HazardCApi, DetachInAForkedChildLeavesTheParentsGuards) {
  ASSERT_EQ(bufmap_hazard_acquire_guard(client_, &guard_), BUFMAP_OK);
  bufmap_hazard_set(guard_, 5);
  EXPECT_TRUE(Child([&] { bufmap_hazard_detach(client_); }).succeeded());
  EXPECT_EQ(bufmap_hazard_retire(client_, 5), BUFMAP_OK);
  bufmap_hazard_collect(client_);
  EXPECT_EQ(sum_, 0U);
}

TEST_F(HazardCApi, DetachReleasesEveryGuard) {
  for (int i = 0; i < BUFMAP_HAZARD_GUARDS_PER_CLIENT; ++i) {
    ASSERT_EQ(bufmap_hazard_acquire_guard(client_, &guard_), BUFMAP_OK);
    bufmap_hazard_set(guard_, 7);
  }
  EXPECT_EQ(bufmap_hazard_acquire_guard(client_, &guard_), BUFMAP_E_TOO_MANY_GUARDS);
  EXPECT_EQ(bufmap_hazard_retire(client_, 7), BUFMAP_OK);
  bufmap_hazard_detach(std::exchange(client_, nullptr));
  EXPECT_EQ(sum_, 7U);
}

TEST_F(HazardCApi, DebugChecksCatchTheUseOfAReleasedGuard) {
  if (!detail::kDebugChecks) {
    GTEST_SKIP() << "debug checks are off";
  }
  ASSERT_EQ(bufmap_hazard_acquire_guard(client_, &guard_), BUFMAP_OK);
  bufmap_hazard_release_guard(guard_);
  EXPECT_DEATH(bufmap_hazard_set(guard_, 7), "the hazard guard has been released");
}

TEST_F(HazardCApi, BadInputHasItsOwnError) {
  EXPECT_EQ(bufmap_hazard_bytes(0), 0U);
  EXPECT_EQ(bufmap_hazard_create(memory_.data(), memory_.size(), 3), BUFMAP_E_SHORT_MEMORY);
  EXPECT_EQ(bufmap_hazard_acquire_guard(client_, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_hazard_retire(nullptr, 1), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_hazard_retire(client_, 0), BUFMAP_E_BAD_HANDLE);
  EXPECT_EQ(bufmap_hazard_recover(memory_.data(), memory_.size(), nullptr, nullptr),
            BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_hazard_recover(memory_.data(), memory_.size(), add, &sum_), 0);
}

}  // namespace
}  // namespace bufmap::test
