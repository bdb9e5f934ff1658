// The heap, one atomic step at a time.
#include <array>

#include "memory/heap/blocks.hpp"
#include "memory/heap_core.hpp"
#include "memory/interrupted.hpp"
#include "support/scale.hpp"
#include "support/shared_memory.hpp"
#include "support/stepper.hpp"

namespace bufmap::test {
namespace {

class HeapVictim : public testing::Test {
 protected:
  static constexpr std::size_t kCapacity = 112 * kKiB;
  static constexpr unsigned kStride = kSlowBuild ? 5 : 1;

  struct Record {
    std::array<Block, 12> blocks;
    std::size_t in_hand;  // The size of the block that the present call is about.
  };

  // A lane that never changes makes each run take the same steps.
  void SetUp() override {
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    ASSERT_EQ(sched_getaffinity(0, sizeof affinity_, &affinity_), 0);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  }
  void TearDown() override { sched_setaffinity(0, sizeof affinity_, &affinity_); }

  Heap fresh_heap() {
    *record_ = {};
    return *Heap::create(memory_.span(), {kCapacity});
  }

  // Makes, fills, leaves, finds again and dissolves slabs, takes a block that spans two words of
  // the page map, and ends with a block that only a sweep can make room for.
  void script(Heap heap) {
    const auto take = [&](std::size_t slot, std::size_t size) {
      record_->in_hand = size;
      record_->blocks[slot] = Block::take(heap, size, static_cast<unsigned>(200 + slot));
    };
    const auto drop = [&](std::size_t first, std::size_t end) {
      for (; first < end; ++first) {
        record_->in_hand = record_->blocks[first].size;
        record_->blocks[first].give_back(heap);
      }
    };
    for (std::size_t slot = 0; slot < 9; ++slot) {
      take(slot, 2 * kKiB);
    }
    take(9, 40 * kKiB);
    take(10, 16);
    drop(0, 3);
    for (const std::size_t slot : {0U, 1U, 2U, 11U}) {
      take(slot, 2 * kKiB);
    }
    drop(0, 12);
    take(0, 110 * kKiB);
    drop(0, 1);
  }

  // What another client does meanwhile. It keeps some of its blocks.
  static std::vector<Block> carry_on(Heap heap) {
    std::vector<Block> kept;
    for (const std::size_t size : {20 * kKiB, 2 * kKiB, 512UL}) {
      std::vector<Block> blocks = exhaust(heap, size);
      for (std::size_t i = 0; i < blocks.size(); i += 40) {
        kept.push_back(std::exchange(blocks[i], {}));
      }
      give_back(heap, blocks);
    }
    EXPECT_EQ(heap.check(), Status::ok);
    return kept;
  }

  SharedMemory memory_{*Heap::bytes({kCapacity})};
  Shared<Record> record_;
  cpu_set_t affinity_{};
};

TEST_F(HeapVictim, KilledAtEachStepLosesNoMoreThanTheBound) {
  unsigned leaks = 0;
  for (unsigned step = 0; !HasFailure(); step += kStride) {
    SCOPED_TRACE(step);
    const Heap heap = fresh_heap();
    if (!Interrupted(SIGKILL, step, [&] { script(heap); }).reached()) {
      break;
    }
    std::vector<Block> kept = carry_on(heap);
    give_back(heap, kept);
    give_back(heap, record_->blocks);
    const std::size_t lost = unavailable_bytes(heap);
    EXPECT_LE(lost, std::max(Heap::kLeakBytes, record_->in_hand));
    EXPECT_LE(heap.stats().blocks + (heap.stats().lost_bytes != 0 ? 1 : 0), 1U);
    leaks += lost != 0 ? 1 : 0;
  }
  EXPECT_GT(leaks, 0U) << "no kill landed inside a call";
}

TEST_F(HeapVictim, FrozenAtEachStepHoldsNobodyUpAndLosesNothing) {
  unsigned step = 0;
  for (; !HasFailure(); step += kStride) {
    SCOPED_TRACE(step);
    const Heap heap = fresh_heap();
    Interrupted victim(SIGSTOP, step, [&] { script(heap); });
    if (!victim.reached()) {
      break;
    }
    std::vector<Block> kept = carry_on(heap);
    EXPECT_TRUE(victim.finishes());
    give_back(heap, kept);
    expect_whole(heap);
  }
  EXPECT_GT(step, 300U);
}

TEST(HeapSteps, ASmallBlockCostsOneWriteEachWay) {
  Placed<Heap> placed({64 * kKiB});
  const detail::HeapCore& heap = **detail::HeapCore::open(placed.memory());
  heap.deallocate(heap.allocate(0, 64, 16));
  Stepper steps;
  heap.deallocate(heap.allocate(0, 64, 16));
  EXPECT_EQ(steps.writes(), 2U);
}

TEST(HeapSteps, ANearlyFullHeapFindsItsLastRoomWithoutAScan) {
  Placed<Heap> placed({8192 * kKiB});
  const detail::HeapCore& heap = **detail::HeapCore::open(placed.memory());
  for (const std::size_t size : {kKiB, 4 * kKiB}) {
    std::vector<void*> blocks;
    while (void* block = heap.allocate(0, size, 16)) {
      blocks.push_back(block);
    }
    Stepper steps;
    for (std::size_t i = blocks.size() - 100; i < blocks.size(); ++i) {
      void*& block = blocks[i * 37 % blocks.size()];
      heap.deallocate(block);
      ASSERT_EQ(heap.allocate(0, size, 16), block);
    }
    EXPECT_LT(steps.accesses() / 100, 100U) << size;
    for (void* block : blocks) {
      heap.deallocate(block);
    }
  }
}

struct Gaps {
  const char* name;
  std::size_t gap, block, alignment;
  std::size_t fitting_gap;  // The room is in gaps of this size, or in one piece if it is zero.
};

// The blocks are allocated behind `count` gaps that are too small for them.
unsigned steps_among_gaps(const Gaps& sizes, std::size_t count) {
  const std::size_t room = detail::align_up(sizes.block, 4 * kKiB) + 4 * kKiB;
  Placed<Heap> placed({count * (2 * sizes.gap + room)});
  const detail::HeapCore& heap = **detail::HeapCore::open(placed.memory());
  std::vector<void*> gaps;
  const auto add_gaps = [&](std::size_t size, std::size_t spacer) {
    for (std::size_t i = 0; i < count; ++i) {
      gaps.push_back(heap.allocate(0, size, 16));
      EXPECT_NE(heap.allocate(0, spacer, 16), nullptr);
    }
  };
  add_gaps(sizes.gap, sizes.gap);
  if (sizes.fitting_gap != 0) {
    add_gaps(sizes.fitting_gap, room - sizes.fitting_gap);
  }
  for (void* gap : gaps) {
    heap.deallocate(gap);
  }
  Stepper steps;
  for (std::size_t i = 0; i < count; ++i) {
    EXPECT_NE(heap.allocate(0, sizes.block, sizes.alignment), nullptr);
  }
  return steps.accesses();
}

TEST(HeapSteps, TenTimesTheAllocationsAmongGapsCostAboutTenTimesAsMuch) {
  for (const Gaps& sizes : {Gaps{"room in one piece", 8 * kKiB, 12 * kKiB, 16, 0},
                            Gaps{"room in exact gaps", 8 * kKiB, 12 * kKiB, 16, 12 * kKiB},
                            Gaps{"past the last order", 70 * kKiB, 100 * kKiB, 16, 0},
                            Gaps{"aligned", 5 * kKiB, 5 * kKiB, 4 * kKiB, 0},
                            Gaps{"slabs of 15 pages", 9 * kKiB, 1280, 16, 0}}) {
    EXPECT_LT(steps_among_gaps(sizes, 1000), 15 * steps_among_gaps(sizes, 100)) << sizes.name;
  }
}

}  // namespace
}  // namespace bufmap::test
