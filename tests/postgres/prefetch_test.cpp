// What a backend guesses and prefetches, among pages laid out as the server's are.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <random>
#include <set>
#include <utility>

namespace {

using uint32 = std::uint32_t;
using Buffer = int;
using BlockNumber = uint32;

constexpr int BLCKSZ = 8192, NBuffers = 400;

struct BufferTag {
  uint32 relation;
  int forkNum;
  BlockNumber blockNum;
};

struct ItemIdData {
  unsigned lp_off : 15, lp_flags : 2, lp_len : 15;
};

struct ItemPointerData {
  struct {
    std::uint16_t bi_hi, bi_lo;
  } ip_blkid;
  std::uint16_t ip_posid;
};

struct PageHeaderData {
  char before[12];
  std::uint16_t pd_lower, pd_upper, pd_special;
  char after[6];
};
constexpr int SizeOfPageHeaderData = sizeof(PageHeaderData);

// A load that leaves a page falls into a gap that cannot be read.
constexpr std::size_t kStride = std::size_t{2} * 65536;

struct World {
  char* pages = nullptr;
  char descriptors[NBuffers][64] = {};
  std::map<std::pair<uint32, BlockNumber>, int> table;
  int hints = 0;
  std::set<std::uintptr_t> lines;  // Those that were prefetched.
} world;

char* BufferGetBlock(Buffer buffer) {
  EXPECT_TRUE(buffer >= 1 && buffer <= NBuffers) << buffer;
  return world.pages + static_cast<std::size_t>(buffer) * kStride - BLCKSZ;
}

const char* GetBufferDescriptor(int id) { return world.descriptors[id]; }
uint32 BufTagGetRelNumber(const BufferTag* tag) { return tag->relation; }
int Min(int a, int b) { return std::min(a, b); }

int BufTableLookupHint(const BufferTag* tag) {
  ++world.hints;
  const auto found = world.table.find({tag->relation, tag->blockNum});
  return found == world.table.end() ? -1 : found->second;
}

std::uintptr_t line_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) / 64;
}
void BufmapPrefetch(const void* address) { world.lines.insert(line_of(address)); }
bool was_prefetched(const void* address) { return world.lines.contains(line_of(address)); }

#define PG_VERSION_NUM 180000
#define pg_noinline inline
#include "postgres/bufmap_guess.h"
#include "postgres/bufmap_prefetch.h"

constexpr uint32 kHeap = 16384, kIndex = 16385;

class Guess : public testing::Test {
 protected:
  void SetUp() override {
    world = {};
    std::ranges::fill(BufmapPredictions, BufmapPrediction{});
  }

  static int guess(uint32 relation, BlockNumber block) {
    const BufferTag tag{relation, 0, block};
    return BufmapGuessBuffer(&tag);
  }

  static void load_in_order(uint32 relation, int first_id, int blocks) {
    for (int block = 0; block < blocks; ++block) {
      world.table[{relation, block}] = first_id + block;
    }
  }

  static void read_all(uint32 relation, BlockNumber blocks) {
    for (BlockNumber block = 0; block < blocks; ++block) {
      EXPECT_EQ(guess(relation, block), world.table.at({relation, block}));
    }
  }
};

TEST_F(Guess, ForksThatWereReadInOrderSoonNeedNoHints) {
  load_in_order(kHeap, 7, 100);
  load_in_order(kIndex, 200, 100);
  for (int step = 0; step < 100; ++step) {
    const int block = step * 37 % 100;
    EXPECT_EQ(guess(kHeap, static_cast<BlockNumber>(block)), 7 + block);
    EXPECT_EQ(guess(kIndex, static_cast<BlockNumber>(block)), 200 + block);
  }
  EXPECT_EQ(world.hints, 2 * (BUFMAP_TRUSTED_STREAK + 1));
}

TEST_F(Guess, ShortStretchesAreNeverTrusted) {
  for (int block = 0; block < 300; ++block) {
    world.table[{kHeap, block}] = 1 + block + block / 6;  // As when it is read through an index.
  }
  read_all(kHeap, 300);
}

TEST_F(Guess, AWrongPredictionIsTheLast) {
  load_in_order(kHeap, 7, 100);
  read_all(kHeap, 100);
  world.table[{kHeap, 50}] = 300;
  const BufferTag moved{kHeap, 0, 50};
  EXPECT_EQ(BufmapGuessBuffer(&moved), 57);
  BufmapGuessedWrong(&moved);
  EXPECT_EQ(BufmapGuessBuffer(&moved), 300);
}

TEST_F(Guess, NoPredictionLiesOutsideTheBuffers) {
  load_in_order(kHeap, NBuffers - 100, 100);
  for (const BlockNumber absent : {100U, 1U << 31, UINT32_MAX - NBuffers}) {
    read_all(kHeap, 100);
    EXPECT_EQ(guess(kHeap, absent), -1);
  }
}

// One leaf, each of whose items names a row on a heap page of its own.
class Prefetch : public Guess {
 protected:
  static constexpr int kRows = 366, kRowsOnAPage = 61;
  static constexpr Buffer kLeaf = NBuffers;
  static constexpr BlockNumber kFirstBlock = 65500;  // Both halves of a block number matter.

  void SetUp() override {
    Guess::SetUp();
    BufmapLeaf = {};
    std::ranges::fill(BufmapRecentPages, 0);
    world.pages = static_cast<char*>(
        mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    ASSERT_NE(world.pages, MAP_FAILED);
    for (Buffer buffer = 1; buffer <= NBuffers; ++buffer) {
      const std::size_t before = static_cast<std::size_t>(buffer) * kStride - kStride / 2;
      ASSERT_EQ(mprotect(world.pages + before, kStride / 2, PROT_READ | PROT_WRITE), 0);
      lay_out(buffer, kRowsOnAPage, 128, BLCKSZ);
    }
    lay_out(kLeaf, kRows, 16, BLCKSZ - 16);
    for (int row = 0; row < kRows; ++row) {
      const BlockNumber block = block_of(row);
      const ItemPointerData tid{
          {static_cast<std::uint16_t>(block >> 16), static_cast<std::uint16_t>(block)},
          static_cast<std::uint16_t>(row % kRowsOnAPage + 1)};
      std::memcpy(BufferGetBlock(kLeaf) + offset_of(row, 16, BLCKSZ - 16), &tid, sizeof tid);
      world.table[{kHeap, block}] = buffer_of(row) - 1;
    }
  }
  void TearDown() override { munmap(world.pages, kBytes); }

  static BlockNumber block_of(int row) {
    return kFirstBlock + static_cast<BlockNumber>(row * 101 % 367);
  }
  static Buffer buffer_of(int row) { return 1 + row * 37 % 367; }
  static const char* tuple_of(int row) {
    return BufferGetBlock(buffer_of(row)) + offset_of(row % kRowsOnAPage, 128, BLCKSZ);
  }
  static int offset_of(int item, int size, int special) { return special - (item + 1) * size; }

  static void lay_out(Buffer buffer, int items, int size, int special) {
    auto* header = reinterpret_cast<PageHeaderData*>(BufferGetBlock(buffer));
    header->pd_lower = static_cast<std::uint16_t>(SizeOfPageHeaderData + items * 4);
    header->pd_special = static_cast<std::uint16_t>(special);
    for (int item = 0; item < items; ++item) {
      reinterpret_cast<ItemIdData*>(header + 1)[item].lp_off =
          static_cast<unsigned>(offset_of(item, size, special)) & 0x7FFF;
    }
  }

  static void pin_leaf() {
    const BufferTag tag{kIndex, 0, 1};
    BufmapPrefetchContents(&tag, kLeaf);
  }
  static void pin_row(int row) {
    const BufferTag tag{kHeap, 0, block_of(row)};
    BufmapPrefetchContents(&tag, buffer_of(row));
  }

 private:
  static constexpr std::size_t kBytes = (NBuffers + 1) * kStride;
};

TEST_F(Prefetch, AnIndexPageIsFetchedOnceWhileItIsRecent) {
  const char* leaf = BufferGetBlock(kLeaf);
  pin_leaf();
  EXPECT_TRUE(was_prefetched(leaf + SizeOfPageHeaderData + std::ptrdiff_t{kRows - 1} * 4));
  EXPECT_TRUE(was_prefetched(leaf + offset_of(kRows / 2, 16, BLCKSZ - 16)));
  EXPECT_TRUE(was_prefetched(leaf + BLCKSZ - 16));
  world.lines.clear();
  pin_leaf();
  for (int row = 0; row < kRows; ++row) {
    pin_row(row);
    EXPECT_FALSE(was_prefetched(BufferGetBlock(buffer_of(row))));
  }
  EXPECT_FALSE(was_prefetched(leaf + 64));
}

TEST_F(Prefetch, CatchesUpWithAScanAndThenStaysAheadOfIt) {
  constexpr int kFirst = 200, kCaughtUp = 225;
  pin_leaf();
  for (int row = kFirst; row < kRows; ++row) {
    if (row >= kCaughtUp) {
      EXPECT_TRUE(was_prefetched(GetBufferDescriptor(buffer_of(row) - 1))) << row;
      EXPECT_TRUE(was_prefetched(BufferGetBlock(buffer_of(row)))) << row;
      EXPECT_TRUE(was_prefetched(tuple_of(row))) << row;
    }
    pin_row(row);
  }
}

TEST_F(Prefetch, AProbeForAFewRowsDoesNotFollowItsLeaf) {
  pin_leaf();
  for (int row = 0; row < 3; ++row) {
    pin_row(row);
  }
  EXPECT_EQ(world.hints, 0);
  EXPECT_EQ(BufmapLeaf.next, 0);
}

TEST_F(Prefetch, ReadsInAnotherOrderUseUpTheLeaf) {
  pin_leaf();
  for (int row = kRows - 1; row > kRows - 40; --row) {
    pin_row(row);
  }
  EXPECT_EQ(BufmapLeaf.next, BufmapLeaf.count);
  EXPECT_LE(world.hints, 1);
}

TEST_F(Prefetch, NoLoadLeavesAPageThatSaysAnything) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (Buffer buffer = 1; buffer <= NBuffers; ++buffer) {
    std::generate_n(BufferGetBlock(buffer), BLCKSZ, [&] { return static_cast<char>(random()); });
  }
  world.table.clear();
  for (Buffer leaf = 1; leaf <= NBuffers; ++leaf) {
    BufferTag tag{kHeap, 0, 0};
    BufmapPrefetchContents(&tag, leaf);
    if (BufmapLeaf.count == 0 || BufmapLeaf.page != BufferGetBlock(leaf)) {
      continue;
    }
    for (int item = 0; item < BufmapLeaf.count; ++item) {
      world.table[{kHeap, BufmapLeafBlock(item)}] = static_cast<int>(random() % NBuffers);
    }
    while (BufmapLeaf.next < BufmapLeaf.count) {
      tag.blockNum = BufmapLeafBlock(BufmapLeaf.next);
      ASSERT_TRUE(BufmapFollowLeaf(&tag));
    }
  }
  EXPECT_GT(world.hints, 10'000);
}

}  // namespace
