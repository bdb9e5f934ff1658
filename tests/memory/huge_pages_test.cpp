// Which segments get huge pages, by the kernel's own account.
#include <bufmap/pool.hpp>
#include <bufmap/segment.hpp>

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "memory/mapping.hpp"
#include "memory/scratch_name.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"

namespace bufmap {
namespace {

std::size_t system_page() { return static_cast<std::size_t>(getpagesize()); }

std::size_t resident_bytes(Memory memory) {
  std::vector<unsigned char> pages((memory.size() - 1) / system_page() + 1);
  EXPECT_EQ(mincore(memory.data(), memory.size(), pages.data()), 0);
  return system_page() * static_cast<std::size_t>(std::ranges::count(pages, 1));
}

// The kernel counts only the pages that this process has mapped.
std::size_t huge_bytes_once_read(const Segment& segment) {
  EXPECT_EQ(detail::populate(segment.memory(), 0, detail::Fault::read), Status::ok);
  return segment.stats()->huge_bytes;
}

TEST(HugePagesOnRequest, AreReportedAsTheyWereGiven) {
  const Segment::Config config{.capacity = 5 << 20};
  const Result<Segment> required = Segment::anonymous(config, {.huge_pages = HugePages::required});
  if (required) {
    EXPECT_EQ(required->stats()->huge_bytes, required->memory().size());
  } else {
    EXPECT_EQ(required.status(), Status::no_huge_pages);
  }

  const Segment tried = *Segment::anonymous(config, {.huge_pages = HugePages::tried});
  if (tried.stats()->huge_bytes == 0) {
    GTEST_SKIP() << "this system gives no huge pages of either kind";
  }
  EXPECT_EQ(tried.stats()->huge_bytes % detail::backing_of(tried.memory()).largest_page_bytes, 0U);
  EXPECT_LE(tried.stats()->huge_bytes, tried.memory().size());
}

// A fragmented system may give fewer than are asked for, so these tests need only some.
class HugePagesByDefault : public testing::Test {
 protected:
  void SetUp() override {
    const Memory probe = probe_.memory();
    std::ranges::fill(probe, std::byte{1});
    detail::collapse(probe);
    if (!detail::allows_transparent_huge_pages() || detail::backing_of(probe).huge_bytes == 0) {
      GTEST_SKIP() << "this system gives no transparent huge pages to shared memory";
    }
  }

  const std::size_t huge = detail::transparent_huge_page_bytes();
  const Segment::Config large{.capacity = 4 * huge + huge / 4};
  const test::ScratchName name;

 private:
  const detail::Mapping probe_ = *detail::map_anonymous(
      huge, {.huge_pages = true, .no_extra_memory = true, .first_touch = true});
};

TEST_F(HugePagesByDefault, AreTransparentAndTakeNoExtraMemory) {
  for (const Result<Segment>& segment : {Segment::anonymous(large), Segment::create(name, large)}) {
    EXPECT_GE(huge_bytes_once_read(*segment), huge);
    EXPECT_FALSE(detail::backing_of(segment->memory()).pooled);
    EXPECT_EQ(segment->memory().size(), *Segment::bytes(large));
  }
}

TEST_F(HugePagesByDefault, ReachThoseWhoOpenTheSegment) {
  ASSERT_EQ(Segment::create(name, large).status(), Status::ok);
  EXPECT_GE(huge_bytes_once_read(*Segment::open(name)), huge);
  EXPECT_GE(huge_bytes_once_read(*Segment::open(name, {.read_only = true})), huge);
}

TEST_F(HugePagesByDefault, AreNotForASmallSegment) {
  const Segment::Config small{.capacity = 3 * huge};
  EXPECT_EQ(huge_bytes_once_read(*Segment::anonymous(small)), 0U);
  EXPECT_EQ(huge_bytes_once_read(*Segment::create(name, small)), 0U);
}

TEST_F(HugePagesByDefault, CanBeTurnedOff) {
  const SegmentOptions off{.huge_pages = HugePages::off};
  EXPECT_EQ(huge_bytes_once_read(*Segment::anonymous(large, off)), 0U);
  EXPECT_EQ(huge_bytes_once_read(*Segment::create(name, large, off)), 0U);
}

TEST_F(HugePagesByDefault, AreWhatZeroMeansInC) {
  for (const int choice : {0, int{BUFMAP_HUGE_PAGES_OFF}}) {
    bufmap_segment_options options{};
    options.huge_pages = choice;
    bufmap_segment* segment = nullptr;
    bufmap_segment_stats stats{};
    ASSERT_EQ(bufmap_segment_anonymous(large.capacity, &options, &segment), BUFMAP_OK);
    EXPECT_EQ(bufmap_segment_get_stats(segment, &stats), BUFMAP_OK);
    EXPECT_EQ(stats.huge_bytes != 0, choice == 0);
    bufmap_segment_close(segment);
  }
}

TEST_F(HugePagesByDefault, LeaveFirstTouchItsSmallPages) {
  const Segment segment = *Segment::anonymous(large, {.first_touch = true});
  segment.memory()[2 * huge] = std::byte{1};
  EXPECT_EQ(resident_bytes(segment.memory().subspan(huge)), system_page());
}

TEST_F(HugePagesByDefault, LeaveWithAPoolsBuffersAndComeBackWithThem) {
  const test::TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str());
  const BufferPool::Config config{.buffers = 8 * huge / 8192, .max_clients = 1};
  for (const HugePages choice : {HugePages::automatic, HugePages::off}) {
    const test::ScratchName own;
    Segment segment = *Segment::create(own, {*BufferPool::bytes(config)}, {.huge_pages = choice});
    BufferPool::Client client = *segment.place<BufferPool>("pool", config)->attach(files);
    ASSERT_EQ(client.resize(1), Status::ok);
    EXPECT_LE(resident_bytes(segment.memory()), 2 * huge);
    ASSERT_EQ(client.resize(config.buffers), Status::ok);
    EXPECT_GE(resident_bytes(segment.memory()), 8 * huge);
    EXPECT_EQ(segment.stats()->huge_bytes > huge, choice == HugePages::automatic);
  }
}

}  // namespace
}  // namespace bufmap
