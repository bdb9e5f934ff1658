// Where clients and pages end up, by the kernel's own account.
#include <bufmap/numa.hpp>
#include <bufmap/pool.hpp>

#include <numaif.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "guest/guest.hpp"
#include "support/clients.hpp"
#include "support/printers.hpp"

namespace bufmap::test {
namespace {

using numa::MemoryPolicy;

numa::Plan plan_for(numa::ClientPolicy policy) {
  return *numa::Plan::create(*numa::Topology::from_layout("power8"), policy,
                             *numa::Topology::discover());
}

// Runs `body` in a child whose new pages come from node 0, while that has any.
void on_node_0(const std::function<void()>& body) {
  Child child([&] {
    ASSERT_EQ(plan_for(numa::ClientPolicy::compact).pin(0), Status::ok);
    body();
  });
  EXPECT_TRUE(child.succeeded()) << "wait status " << child.wait();
}

void expect_interleaved(Memory memory, std::size_t slack) {
  ASSERT_EQ(numa::place_memory(memory, MemoryPolicy::interleave), Status::ok);
  const Spread spread = spread_of(memory);
  EXPECT_TRUE(spread.is_even(slack));
  EXPECT_GE(spread.total(), memory.size());
  const numa::Residence residence = *numa::locate_memory(memory);
  for (std::uint32_t node = 0; node < guest().nodes; ++node) {
    EXPECT_EQ(residence.bytes_on_node[node], spread.bytes[node]);
  }
}

TEST(Machine, IsDiscoveredAsItWasMade) {
  EXPECT_EQ(static_cast<std::size_t>(getpagesize()), guest().page);
  const numa::Topology machine = *numa::Topology::discover();
  ASSERT_EQ(machine.nodes().size(), guest().nodes);
  ASSERT_EQ(machine.cpus().size(), 2 * guest().nodes_with_cpus);
  for (const numa::Node& node : machine.nodes()) {
    EXPECT_EQ(node.cpus, node.id < guest().nodes_with_cpus ? 2U : 0U) << node.id;
    EXPECT_GT(node.memory_bytes, 256 * kMiB) << node.id;
  }
  for (const numa::Cpu& cpu : machine.cpus()) {
    EXPECT_EQ(machine.nodes()[cpu.node].id, cpu.id / 2);
  }
}

TEST(Clients, RunWhereThePlanSaysAndTheirPagesFollow) {
  const numa::Plan plan = plan_for(numa::ClientPolicy::scatter);
  const Segment segment = *make_segment(Home::anonymous, 9 * kMiB, {.first_touch = true});
  ASSERT_EQ(numa::place_memory(segment.memory(), MemoryPolicy::first_touch), Status::ok);
  run_threads(8, [&](unsigned client) {
    ASSERT_EQ(plan.pin(client), Status::ok);
    unsigned cpu = 0, node = 0;
    ASSERT_EQ(getcpu(&cpu, &node), 0);
    EXPECT_EQ(cpu, plan.actual(client).id);
    EXPECT_EQ(node, client % guest().nodes_with_cpus);
    const Memory own = segment.memory().subspan((client + 1) * kMiB, guest().page);
    own[0] = std::byte{1};
    EXPECT_EQ(numa::locate_memory(own)->bytes_on_node[node], guest().page);
  });
}

TEST(Interleave, SpreadsLessThanAHugePageOfSmallOnes) {
  on_node_0([] {
    for (const Home home : {Home::anonymous, Home::posix}) {
      for (const bool first_touch : {false, true}) {
        const Segment segment =
            *make_segment(home, guest().huge_page, {.first_touch = first_touch});
        expect_interleaved(segment.memory(), guest().huge_page / 32);
      }
    }
  });
}

// A stripe of 2 MiB would put the start of every 16 MiB page on the same node.
TEST(Interleave, MovesPooledHugePagesWhole) {
  const std::size_t pages = 2 * std::size_t{guest().nodes} + 1;
  const HugePagePool pool(pages);
  on_node_0([&] {
    for (const Home home : {Home::anonymous_huge, Home::hugetlbfs}) {
      const Segment segment = *make_segment(home, pages * guest().huge_page);
      for (std::size_t page = 1; page <= pages; ++page) {
        segment.memory()[page * guest().huge_page - 1] = std::byte{7};
      }
      ASSERT_EQ(spread_of(segment.memory()).bytes[0], segment.memory().size());
      expect_interleaved(segment.memory(), guest().huge_page);
      EXPECT_EQ(segment.memory().back(), std::byte{7});
    }
  });
}

TEST(Interleave, AllocatesEveryPageOfAPoolThatJustFits) {
  const HugePagePool pool(1);
  for (const bool first_touch : {false, true}) {
    const Segment segment = *make_segment(Home::anonymous_huge, guest().nodes * guest().huge_page,
                                          {.first_touch = first_touch});
    expect_interleaved(segment.memory(), 0);
  }
}

TEST(TriedHugePages, AreTransparentOnesWithoutAPoolAndMoveWhole) {
  on_node_0([] {
    const std::size_t bytes = guest().nodes * guest().huge_page;
    const Segment segment =
        *make_segment(Home::anonymous, bytes - kMiB, {.huge_pages = HugePages::tried});
    EXPECT_EQ(segment.stats()->huge_bytes, bytes);
    expect_interleaved(segment.memory(), 0);
  });
}

// As under numactl --interleave=all.
TEST(DefaultHugePages, FollowTheInterleavingOfTheirCreator) {
  on_node_0([] {
    const unsigned long all_nodes = (1UL << guest().nodes) - 1;
    ASSERT_EQ(set_mempolicy(MPOL_INTERLEAVE, &all_nodes, guest().nodes + 1), 0);
    for (const Home home : {Home::anonymous, Home::posix}) {
      const Segment segment = *make_segment(home, 25 * guest().huge_page);
      const numa::Residence residence = *numa::locate_memory(segment.memory());
      EXPECT_EQ(segment.stats()->huge_bytes, 24 * guest().huge_page);
      for (std::uint32_t node = 0; node < guest().nodes; ++node) {
        EXPECT_GE(residence.bytes_on_node[node], 2 * guest().huge_page) << node;
      }
    }
  });
}

TEST(Interleave, AllocatesPrivateMemoryAndKeepsItsHugePages) {
  const std::size_t huge = guest().huge_page, bytes = guest().nodes * huge;
  for (const bool old_kernel : {false, true}) {
    on_node_0([&] {
      without_populate = old_kernel;
      auto* data = static_cast<std::byte*>(std::aligned_alloc(huge, bytes));
      data[1] = std::byte{7};
      expect_interleaved({data, bytes}, 0);
      EXPECT_EQ(data[1], std::byte{7});
      EXPECT_EQ(Segment::create({data, bytes}, {.capacity = 1})->stats()->huge_bytes, bytes);
      std::free(data);
    });
  }
}

// A region's ends are no huge page's, and the last node of the x86 guest has no CPU.
TEST(Bind, MovesTheHugePagesThatOverlapARegionToTheLastNode) {
  const HugePagePool pool(4);
  on_node_0([] {
    const std::size_t huge = guest().huge_page;
    const Segment segment = *make_segment(Home::anonymous_huge, 4 * huge);
    segment.memory()[huge] = std::byte{7};
    const std::uint32_t last = guest().nodes - 1;
    ASSERT_EQ(numa::place_memory(segment.memory().subspan(huge + huge / 2, huge),
                                 MemoryPolicy::bind, {&last, 1}),
              Status::ok);
    EXPECT_EQ(spread_of(segment.memory()).bytes[last], 2 * huge);
    EXPECT_EQ(segment.memory()[huge], std::byte{7});
  });
}

TEST(Shrinking, GivesBackWholeHugePagesOfSharedAndOfPrivateMemory) {
  const HugePagePool pool(1);
  const std::size_t bytes = 3 * guest().huge_page;
  const BufferPool::Config config{bytes / 65536 - 8, 1, 65536};
  const FileStorage files = *FileStorage::open("/tmp/shrinking", config.page_size);
  for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      sharing | MAP_ANONYMOUS | MAP_HUGETLB | MAP_POPULATE, -1, 0);
    const detail::Mapping mapping({static_cast<std::byte*>(data), bytes});
    BufferPool::Client client = *BufferPool::create(mapping.memory(), config)->attach(files);
    EXPECT_EQ(client.resize(1), Status::ok);
    EXPECT_EQ(spread_of(mapping.memory()).total(), 2 * guest().huge_page);  // The ends stay.
    EXPECT_EQ(client.resize(config.buffers), Status::ok);
    EXPECT_EQ(spread_of(mapping.memory()).total(), bytes);
  }
}

TEST(Bind, RefusesMoreThanTheNodeHolds) {
  const Segment segment = *make_segment(Home::anonymous, 1100 * kMiB, {.first_touch = true});
  const std::uint32_t node = 1;
  EXPECT_EQ(numa::place_memory(segment.memory(), MemoryPolicy::bind, {&node, 1}), Status::no_space);
}

}  // namespace
}  // namespace bufmap::test
