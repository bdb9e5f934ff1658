// Reading the limits of cgroups, from files that stand in for the kernel's. Real limits are tried
// in tests/guest.
#include "memory/cgroup.hpp"

#include <bufmap/segment.hpp>

#include <fcntl.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "memory/scratch_name.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"

namespace bufmap::test {
namespace {

using detail::cgroup::cpu_quota;
using detail::cgroup::huge_page_room;
using detail::cgroup::memory_room;

// The library finds the files that a test puts here in place of those with the same absolute paths.
class Cgroup : public testing::Test {
 protected:
  Cgroup() {
    root = directory_.c_str();
    detail::file_calls.openat = [](int at, const char* name, int flags, mode_t mode) {
      const std::string ours = root + name;
      return openat(at, access(ours.c_str(), F_OK) == 0 ? ours.c_str() : name, flags, mode);
    };
    put("/proc/sys/vm/swappiness", "60");
  }
  ~Cgroup() override { detail::file_calls = real_; }

  static void put(const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }
  static void join_version_2(const std::string& group) {
    put("/proc/self/cgroup", "0::" + group);
    put("/proc/self/mountinfo", "30 25 0:26 / /groups rw shared:4 - cgroup2 cgroup2 rw");
  }

 private:
  static inline std::string root;
  const TempDirectory directory_;
  const detail::FileCalls real_ = detail::file_calls;
};

TEST_F(Cgroup, TheTightestAncestorDecidesAndCacheIsRoom) {
  join_version_2("/a/b/c");
  put("/groups/a/b/c/memory.max", "max");
  EXPECT_EQ(memory_room(5), SIZE_MAX);
  put("/groups/a/b/memory.max", "800");
  put("/groups/a/b/memory.current", "100");
  EXPECT_EQ(memory_room(0), 700U);
  put("/groups/a/memory.max", "1000");
  put("/groups/a/memory.current", "1100");
  EXPECT_EQ(memory_room(0), 0U);
  put("/groups/a/memory.stat", "file 900\ninactive_file 400\nactive_file 20\nslab_reclaimable 1");
  EXPECT_EQ(memory_room(0), 321U);
}

TEST_F(Cgroup, SwapCountsAsFarAsItWouldBeUsed) {
  join_version_2("/a");
  put("/groups/memory.max", "1000");
  EXPECT_EQ(memory_room(500), 1500U);
  put("/groups/a/memory.swap.max", "300");
  put("/groups/a/memory.swap.current", "100");
  EXPECT_EQ(memory_room(500), 1200U);
  put("/proc/sys/vm/swappiness", "0");
  EXPECT_EQ(memory_room(500), 1000U);
}

TEST_F(Cgroup, Version1IsFoundBelowTheRootOfItsMount) {
  put("/proc/self/cgroup", "5:cpu:/x\n4:hugetlb,memory:/pod\\x2d1/db\n0::/x");
  put("/proc/self/mountinfo",
      "30 25 0:26 / /cpu rw - cgroup cgroup rw,cpu\n"
      "31 25 0:27 /pod\\134x2d1 /my\\040groups rw - cgroup cgroup rw,hugetlb,memory\n"
      "32 25 0:27 /pod /other rw - cgroup cgroup rw,hugetlb,memory\n"
      "33 25 0:28 / /groups rw - cgroup2 cgroup2 rw");
  put("/my groups/db/memory.stat",
      "hierarchical_memory_limit 1000\nhierarchical_memsw_limit 1300\ntotal_active_file 50");
  put("/my groups/db/memory.usage_in_bytes", "200");
  put("/my groups/db/memory.memsw.usage_in_bytes", "250");
  EXPECT_EQ(memory_room(0), 850U);
  EXPECT_EQ(memory_room(500), 1100U);

  put("/my groups/hugetlb.1GB.limit_in_bytes", "4096");
  put("/my groups/hugetlb.1GB.usage_in_bytes", "96");
  EXPECT_EQ(huge_page_room(1 << 30), 4000U);
  EXPECT_EQ(huge_page_room(2 << 20), SIZE_MAX);
}

TEST_F(Cgroup, TheTightestQuotaGivesWholeCpus) {
  join_version_2("/pod/job");
  put("/groups/pod/job/cpu.max", "max 100000");
  EXPECT_EQ(cpu_quota(), SIZE_MAX);
  put("/groups/pod/cpu.max", "450000 100000");
  EXPECT_EQ(cpu_quota(), 4U);

  // A container that has its own group mounted as the top.
  put("/proc/self/cgroup", "2:cpu,cpuacct:/docker/a");
  put("/proc/self/mountinfo", "30 25 0:26 /docker/a /cpu rw - cgroup cgroup rw,cpu,cpuacct");
  put("/cpu/cpu.cfs_period_us", "100000");
  put("/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu_quota(), SIZE_MAX);
  put("/cpu/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(cpu_quota(), 1U);
}

TEST_F(Cgroup, AGroupThatIsOutOfSightHasNoLimit) {
  put("/groups/memory.max", "1000");
  for (const std::string& group : {std::string("/../elsewhere"), std::string()}) {
    join_version_2(group);
    EXPECT_EQ(memory_room(0), SIZE_MAX) << group;
  }
}

TEST_F(Cgroup, ASegmentPastTheLimitIsRefused) {
  join_version_2("/");
  put("/groups/memory.max", "4000000");
  put("/groups/memory.swap.max", "0");
  const ScratchName name;
  EXPECT_EQ(Segment::anonymous({.capacity = 4 << 20}).status(), Status::no_space);
  EXPECT_EQ(Segment::create(name, {.capacity = 4 << 20}).status(), Status::no_space);
  EXPECT_EQ(Segment::create(name, {.capacity = 2 << 20}).status(), Status::ok);
}

}  // namespace
}  // namespace bufmap::test
