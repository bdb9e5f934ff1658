#include <bufmap/numa.hpp>
#include <bufmap/segment.hpp>

#include <gtest/gtest.h>
#include <numaif.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <map>
#include <numeric>

#include "memory/scratch_name.hpp"
#include "support/clients.hpp"
#include "support/printers.hpp"

namespace bufmap::numa {
namespace {

// Stands in for a kernel that a test machine cannot provide. While one exists, it answers the three
// calls at the end of this file. Its pages start on node 0, and it allows nodes 0, 2 and 3.
struct FakeKernel {
  FakeKernel() { active = this; }
  ~FakeKernel() { active = nullptr; }

  static inline FakeKernel* active = nullptr;
  int denial = 0;  // The errno of every call but the probe.
  std::map<void*, int> node_of;
  long room[4] = {LONG_MAX / 2, 0, LONG_MAX / 2, LONG_MAX / 2};  // Free pages on each node.
};

constexpr Segment::Config kPlaced{.capacity = 12 << 20};
constexpr SegmentOptions kSmallPages{.huge_pages = HugePages::off};  // As FakeKernel moves them.
constexpr std::uint64_t kMiB = 1 << 20;

std::uint64_t resident(const Residence& residence) {
  return std::accumulate(std::begin(residence.bytes_on_node), std::end(residence.bytes_on_node),
                         std::uint64_t{0});
}

int policy_of(Memory memory) {
  int mode = -1;
  EXPECT_EQ(get_mempolicy(&mode, nullptr, 0, memory.data(), MPOL_F_ADDR), 0);
  return mode;
}

class RealKernel : public testing::Test {
 protected:
  void SetUp() override {
    if (locate_memory(lazy.memory()).status() == Status::numa_unavailable) {
      GTEST_SKIP() << "this system denies NUMA calls";
    }
  }

  Segment lazy = *Segment::anonymous(kPlaced, {.first_touch = true});
};

TEST_F(RealKernel, BindsANamedSegmentAndKeepsItsContents) {
  const Topology machine = *Topology::discover();
  std::uint32_t node = 0;
  for (const Node& candidate : machine.nodes()) {
    node = candidate.memory_bytes != 0 ? candidate.id : node;
  }
  const test::ScratchName name;
  Segment segment = *Segment::create(name, kPlaced);
  ASSERT_EQ(bufmap_numa_place_memory(segment.memory().data(), segment.memory().size(),
                                     BUFMAP_NUMA_BIND, &node, 1),
            BUFMAP_OK);

  const Segment other = *Segment::open(name, {.read_only = true});
  Residence residence{};
  ASSERT_EQ(bufmap_numa_locate_memory(other.memory().data(), other.memory().size(), &residence), 0);
  EXPECT_GE(residence.bytes_on_node[node], other.memory().size());
  EXPECT_EQ(residence.absent_bytes, 0U);
  EXPECT_EQ(policy_of(other.memory()), MPOL_BIND);
}

TEST_F(RealKernel, InterleavingAllocatesEveryPage) {
  ASSERT_EQ(place_memory(lazy.memory(), MemoryPolicy::interleave), Status::ok);
  EXPECT_EQ(policy_of(lazy.memory()), MPOL_INTERLEAVE);
  EXPECT_EQ(locate_memory(lazy.memory())->absent_bytes, 0U);
}

TEST_F(RealKernel, PlacingAllocatesPrivateMemoryAndAcceptsReadOnlyMemory) {
  for (const auto& [access, sharing] :
       {std::pair(PROT_READ | PROT_WRITE, MAP_PRIVATE), {PROT_READ, MAP_SHARED}}) {
    void* data = mmap(nullptr, kMiB, access, sharing | MAP_ANONYMOUS, -1, 0);
    const detail::Mapping mapping({static_cast<std::byte*>(data), kMiB});
    ASSERT_EQ(place_memory(mapping.memory(), MemoryPolicy::interleave), Status::ok);
    EXPECT_EQ(resident(*locate_memory(mapping.memory())), kMiB);
  }
}

TEST_F(RealKernel, FirstTouchLeavesPagesToWhoeverUsesThem) {
  ASSERT_EQ(place_memory(lazy.memory(), MemoryPolicy::first_touch), Status::ok);
  const Memory tail = lazy.memory().last(4 * kMiB);
  EXPECT_EQ(resident(*locate_memory(tail)), 0U);
  test::Child toucher([&] { tail.back() = std::byte{1}; });
  ASSERT_TRUE(toucher.succeeded());
  EXPECT_EQ(resident(*locate_memory(tail)), static_cast<std::uint64_t>(getpagesize()));
}

// For a file that its caller may not write, mincore() says that every page is resident.
TEST_F(RealKernel, LocatingAnotherUsersSegmentAllocatesNothing) {
  if (geteuid() != 0) {
    GTEST_SKIP() << "it needs two users";
  }
  const std::string text = "bufmap-located-" + std::to_string(getpid());
  const SegmentName name = SegmentName::posix(text.c_str());
  const Segment own = *Segment::create(name, kPlaced, {.permissions = 0644, .first_touch = true});
  ASSERT_TRUE(Segment::open(name).ok());  // That reads some of its pages.
  const std::uint64_t before = resident(*locate_memory(own.memory()));
  EXPECT_TRUE(test::Child([&] {
                ASSERT_EQ(setuid(65534), 0);
                const Segment view = *Segment::open(name, {.read_only = true});
                EXPECT_EQ(resident(*locate_memory(view.memory())), before);
              }).succeeded());
  EXPECT_EQ(resident(*locate_memory(own.memory())), before);
  EXPECT_EQ(Segment::remove(name), Status::ok);
}

TEST(Placement, InterleavingMovesPagesThatWereAlreadyReserved) {
  const Segment segment = *Segment::anonymous(kPlaced, kSmallPages);
  const FakeKernel kernel;
  ASSERT_EQ(place_memory(segment.memory(), MemoryPolicy::interleave), Status::ok);
  const Residence residence = *locate_memory(segment.memory());
  for (const int node : {0, 2, 3}) {
    EXPECT_NEAR(static_cast<double>(residence.bytes_on_node[node]), 4 * kMiB, kMiB) << node;
  }
  EXPECT_EQ(residence.bytes_on_node[1], 0U);
}

TEST(Placement, InterleavingWaitsForAFullNodeToEmpty) {
  const Segment segment = *Segment::anonymous(kPlaced, kSmallPages);
  FakeKernel kernel;
  const Memory memory = segment.memory();
  for (auto offset = 6 * kMiB; offset < memory.size();
       offset += static_cast<unsigned>(getpagesize())) {
    kernel.node_of[&memory[offset]] = 2;
  }
  kernel.room[0] = kernel.room[2] = kernel.room[3] = 0;
  EXPECT_EQ(place_memory(memory, MemoryPolicy::interleave), Status::no_space);

  kernel.room[3] = static_cast<long>(5 * kMiB) / getpagesize();
  ASSERT_EQ(place_memory(memory, MemoryPolicy::interleave), Status::ok);
  const Residence residence = *locate_memory(memory);
  for (const int node : {0, 2, 3}) {
    EXPECT_NEAR(static_cast<double>(residence.bytes_on_node[node]), 4 * kMiB, kMiB / 4.0) << node;
  }
}

TEST(Placement, BadRequestsAreNamed) {
  const Segment segment = *Segment::anonymous({.capacity = 1});
  const FakeKernel kernel;
  for (const std::uint32_t node : {1U, 1024U, ~0U}) {
    EXPECT_EQ(place_memory(segment.memory(), MemoryPolicy::bind, {&node, 1}), Status::bad_node);
  }
  const std::uint32_t first = 0;
  EXPECT_EQ(place_memory(segment.memory(), MemoryPolicy::first_touch, {&first, 1}),
            Status::bad_option);
  EXPECT_EQ(place_memory(segment.memory(), MemoryPolicy{9}), Status::bad_option);
  EXPECT_EQ(place_memory({}, MemoryPolicy::bind), Status::null_argument);
}

TEST(Placement, ADenialAfterAGoodProbeIsReportedAndTheSegmentWorks) {
  Segment segment = *Segment::anonymous({.capacity = 4096});
  FakeKernel kernel;
  for (const int denial : {EPERM, ENOSYS}) {
    kernel.denial = denial;
    for (auto policy : {MemoryPolicy::interleave, MemoryPolicy::bind, MemoryPolicy::first_touch}) {
      EXPECT_EQ(place_memory(segment.memory(), policy), Status::numa_unavailable);
    }
    EXPECT_EQ(locate_memory(segment.memory()).status(), Status::numa_unavailable);
    EXPECT_EQ(segment.region("unplaced", 4096).status(), Status::ok);
  }
}

}  // namespace
}  // namespace bufmap::numa

// These take the place of libnuma's, which only make the system calls.
using bufmap::numa::FakeKernel;

long get_mempolicy(int* mode, unsigned long* nmask, unsigned long maxnode, void* addr,
                   unsigned flags) {
  if (FakeKernel::active == nullptr) {
    return syscall(SYS_get_mempolicy, mode, nmask, maxnode, addr, flags);
  }
  *nmask = 0b1101;
  return 0;
}

long mbind(void* start, unsigned long len, int mode, const unsigned long* nmask,
           unsigned long maxnode, unsigned flags) {
  if (FakeKernel::active == nullptr) {
    return syscall(SYS_mbind, start, len, mode, nmask, maxnode, flags);
  }
  errno = FakeKernel::active->denial;
  return errno != 0 ? -1 : 0;
}

long move_pages(int pid, unsigned long count, void** pages, const int* nodes, int* status,
                int flags) {
  if (FakeKernel::active == nullptr) {
    return syscall(SYS_move_pages, pid, count, pages, nodes, status, flags);
  }
  for (unsigned long i = 0; i < count; ++i) {
    int& node = FakeKernel::active->node_of[pages[i]];
    if (long* room = FakeKernel::active->room; nodes != nullptr && nodes[i] != node) {
      if (room[nodes[i]] == 0) {
        errno = ENOMEM;
        return -1;
      }
      --room[nodes[i]];
      ++room[std::exchange(node, nodes[i])];
    }
    status[i] = node;
  }
  errno = FakeKernel::active->denial;
  return errno != 0 ? -1 : 0;
}
