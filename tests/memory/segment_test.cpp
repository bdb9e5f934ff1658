#include <bufmap/segment.hpp>

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>

#include "memory/scratch_name.hpp"
#include "support/clients.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap {
namespace {

constexpr Segment::Config kOneMiB{.capacity = 1 << 20};

class NamedSegment : public testing::TestWithParam<SegmentName::Kind> {
 protected:
  struct stat info() const {
    struct stat result {};
    EXPECT_EQ(stat(name.path(), &result), 0);
    return result;
  }

  test::ScratchName name{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, NamedSegment,
                         testing::Values(SegmentName::Kind::posix, SegmentName::Kind::file),
                         [](const auto& kind) { return kind.index == 0 ? "posix" : "file"; });

TEST_P(NamedSegment, IsCreatedOpenedAndRemoved) {
  EXPECT_EQ(Segment::open(name).status(), Status::not_found);
  Segment first = *Segment::create(name, kOneMiB);
  EXPECT_EQ(Segment::create(name, kOneMiB).status(), Status::exists);
  EXPECT_EQ(Segment::create_or_open(name, {.capacity = 128}).status(), Status::region_mismatch);
  EXPECT_EQ(Segment::create_or_open(name, {.capacity = 2 << 20}).status(), Status::region_mismatch);
  (*first.region("data", 8))[0] = std::byte{42};

  const Segment second = *Segment::open(name);
  EXPECT_EQ(Segment::remove(name), Status::ok);
  EXPECT_EQ(Segment::remove(name), Status::not_found);
  EXPECT_NE(second.memory().data(), first.memory().data());
  EXPECT_EQ((*second.find("data"))[0], std::byte{42});
}

TEST_P(NamedSegment, ExactlyOneOfManyRacersCreates) {
  for (int round = 0; round < 5; ++round) {
    const test::Shared<std::atomic<int>> creators;
    test::run_processes(6, [&](unsigned) {
      Segment segment = *Segment::create_or_open(name, kOneMiB);
      *creators += segment.stats()->created;
      ++*reinterpret_cast<std::atomic<int>*>(segment.region("count", 4)->data());
    });
    EXPECT_EQ(*creators, 1);
    const Segment segment = *Segment::open(name);
    EXPECT_EQ(*reinterpret_cast<int*>(segment.find("count")->data()), 6);
    ASSERT_EQ(Segment::remove(name), Status::ok);
  }
}

TEST_P(NamedSegment, IsOwnerOnlyUnlessAsked) {
  const mode_t old = umask(0);
  EXPECT_EQ(Segment::create(name, kOneMiB).status(), Status::ok);
  EXPECT_EQ(info().st_mode & 0777, 0600U);
  EXPECT_EQ(Segment::remove(name), Status::ok);
  umask(077);
  EXPECT_EQ(Segment::create(name, kOneMiB, {.permissions = 0660}).status(), Status::ok);
  EXPECT_EQ(info().st_mode & 0777, 0660U);
  umask(old);
}

TEST_P(NamedSegment, IsReservedAtCreation) {
  ASSERT_EQ(Segment::create(name, kOneMiB).status(), Status::ok);
  EXPECT_GE(info().st_blocks * 512, info().st_size);
}

TEST_P(NamedSegment, TooLittleRoomIsAnErrorThatLeavesNothing) {
  EXPECT_EQ(Segment::create(name, {.capacity = std::size_t{1} << 55}).status(), Status::no_space);
  EXPECT_FALSE(std::filesystem::exists(name.path()));
  test::Child limited([&] {
    const rlimit limit{4096, 4096};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_EQ(Segment::create(name, kOneMiB).status(), Status::no_space);
  });
  EXPECT_TRUE(limited.succeeded());
}

TEST_P(NamedSegment, TruncationAndAnotherVersionAreNamed) {
  Segment segment = *Segment::create(name, kOneMiB);
  segment.memory()[8] ^= std::byte{0x40};
  EXPECT_EQ(Segment::open(name).status(), Status::layout_version);
  segment.memory()[8] ^= std::byte{0x40};
  for (const std::size_t size : {segment.memory().size() - 1, std::size_t{100}, std::size_t{8}}) {
    std::filesystem::resize_file(name.path(), size);
    EXPECT_EQ(Segment::open(name).status(), Status::truncated) << size;
  }
}

TEST_P(NamedSegment, AForeignFileIsLeftAlone) {
  for (const std::string& text : {std::string("hi"), std::string(4096, '\0')}) {
    std::ofstream(name.path()) << text;
    EXPECT_EQ(Segment::open(name).status(), Status::foreign_memory);
    EXPECT_EQ(Segment::create_or_open(name, kOneMiB).status(), Status::foreign_memory);
    EXPECT_EQ(Segment::create(name, kOneMiB).status(), Status::exists);
    EXPECT_EQ(Segment::remove(name), Status::foreign_memory);
    EXPECT_EQ(std::filesystem::file_size(name.path()), text.size());
  }
}

TEST_P(NamedSegment, AnEmptyFileIsHalfBuiltAndReusable) {
  std::ofstream(name.path()).close();
  EXPECT_EQ(Segment::open(name, {.timeout = std::chrono::milliseconds(3)}).status(),
            Status::half_built);
  EXPECT_EQ(Segment::create(name, kOneMiB).status(), Status::ok);
}

TEST_P(NamedSegment, ReadOnlyFindsButDoesNotCreate) {
  ASSERT_EQ(Segment::create(name, kOneMiB)->region("old", 8).status(), Status::ok);
  Segment segment = *Segment::open(name, {.read_only = true});
  EXPECT_EQ(segment.region("old", 8).status(), Status::ok);
  EXPECT_EQ(segment.region("new", 8).status(), Status::permission);
}

TEST_P(NamedSegment, RequiredHugePagesNeedHugetlbfs) {
  EXPECT_EQ(Segment::create(name, kOneMiB, {.huge_pages = HugePages::required}).status(),
            Status::no_huge_pages);
  EXPECT_FALSE(std::filesystem::exists(name.path()));
}

TEST(Segment, BadArgumentsAreNamed) {
  const std::string too_long(300, 'x');
  for (const char* text : {"", "/", "/a/b", "..", too_long.c_str()}) {
    EXPECT_EQ(Segment::open(SegmentName::posix(text)).status(), Status::bad_name) << text;
  }
  EXPECT_EQ(Segment::open(SegmentName::posix(nullptr)).status(), Status::null_argument);
  EXPECT_EQ(Segment::anonymous({.capacity = 0}).status(), Status::bad_capacity);
  EXPECT_EQ(Segment::anonymous({.capacity = SIZE_MAX}).status(), Status::size_overflow);
  EXPECT_EQ(Segment::anonymous({.capacity = std::size_t{1} << 46}).status(), Status::no_space);
  EXPECT_EQ(Segment::anonymous({.capacity = 1, .max_regions = 1025}).status(), Status::bad_option);
  EXPECT_EQ(Segment::anonymous(kOneMiB, {.read_only = true}).status(), Status::bad_option);
}

TEST(Segment, AnonymousIsSharedWithChildren) {
  Segment segment = *Segment::anonymous(kOneMiB);
  test::Child child([&] { (*segment.region("late", 1))[0] = std::byte{7}; });
  ASSERT_TRUE(child.succeeded());
  EXPECT_EQ((*segment.find("late"))[0], std::byte{7});
}

TEST(Segment, AnonymousIsResidentUnlessLeftToFirstTouch) {
  for (const bool first_touch : {false, true}) {
    const Segment segment = *Segment::anonymous(kOneMiB, {.first_touch = first_touch});
    unsigned char resident = 0;
    ASSERT_EQ(mincore(segment.memory().data() + (1 << 19), 1, &resident), 0);
    EXPECT_EQ(resident & 1, first_touch ? 0 : 1);
  }
}

TEST(Segment, AdoptsTheHostsMemory) {
  const test::SharedMemory host(*Segment::bytes(kOneMiB));
  const Memory shorter = host.span().first(host.size() - 1);
  EXPECT_EQ(Segment::open(host.span()).status(), Status::foreign_memory);
  EXPECT_EQ(Segment::create(shorter, kOneMiB).status(), Status::short_memory);
  EXPECT_EQ(Segment::create(host.span().subspan(8), kOneMiB).status(), Status::misaligned);
  ASSERT_EQ(Segment::create(host.span(), kOneMiB)->region("all", 1 << 20).status(), Status::ok);
  EXPECT_EQ(Segment::open(shorter).status(), Status::truncated);
  EXPECT_EQ(Segment::open(host.span())->find("all")->size(), 1U << 20);
}

TEST(Segment, NoDamagedBitLeadsOutsideIt) {
  const Segment::Config config{.capacity = 512, .max_regions = 2};
  test::Placed<Segment> segment(config);
  ASSERT_TRUE(segment->region("a", 200) && segment->region("b", 200));
  const Memory memory = segment.memory();
  int refused = 0;
  for (std::size_t bit = 0; bit < (memory.size() - config.capacity) * 8; ++bit) {
    memory[bit / 8] ^= std::byte{1} << bit % 8;
    Region regions[2] = {};
    const Result<Segment> damaged = Segment::open(memory);
    refused += damaged && damaged->list(regions) ? 0 : 1;
    for (const Region& region : regions) {
      if (const auto* data = static_cast<std::byte*>(region.memory)) {
        ASSERT_TRUE(data > memory.data() && data + region.bytes <= memory.data() + memory.size());
      }
    }
    memory[bit / 8] ^= std::byte{1} << bit % 8;
  }
  EXPECT_GT(refused, 400);
}

}  // namespace
}  // namespace bufmap
