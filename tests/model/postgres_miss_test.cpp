// Misses with no partition lock, from src/postgres/bufmap_miss.h, against each version's protocol.
// The functions here take the steps of the patched server's, which they are named after.
#include <gtest/gtest.h>

#include <algorithm>

#include "postgres/model_bufmgr.hpp"

namespace bufmap::test::model_bufmgr {
namespace {

// A ghost, since comparing the tags themselves would not be one step.
uint32 page_in[2];

int id_of(const BufferDesc& desc) { return BufferDescriptorGetBuffer(&desc) - 1; }

// Clears the tag if the buffer has just `own_pins`, and then erases the entry.
bool invalidate(BufferDesc& desc, uint64 own_pins) {
  const uint64 state = lock_header(desc);
  const BufferTag old(desc.tag.load(relaxed));
  if (pins_in(state) != own_pins) {
    unlock_header(desc, state);
    return false;
  }
  desc.tag.store(kNoPage, relaxed);
  page_in[id_of(desc)] = kNoPage;
  unlock_header(desc, state, 0, BM_VALID | kUsageMask);
  if (old.load(relaxed) != kNoPage) {
    BufTableDelete(&old, 0);
  }
  return true;
}

// Pins and empties the buffer, unless it is in use.
bool get_victim_buffer(BufferDesc& desc) {
  const auto pin_if_idle = [](uint64 state) { return pins_in(state) == 0 ? state + 1 : state; };
  if (pins_in(update_unlocked(desc, pin_if_idle)) != 0) {
    return false;
  }
  if (desc.tag.load(relaxed) != kNoPage && !invalidate(desc, 1)) {
    drop_pin(desc);
    return false;
  }
  return true;
}

// This is all of ExtendBufferedRelShared, and the end of BufferAlloc.
BufferDesc* map_page(uint32 page, BufferDesc& victim) {
  if (!get_victim_buffer(victim)) {
    return nullptr;
  }
  BufferTag tag(page);
  if (const int rival = insert_or_pin_in_version(major_version, &tag, id_of(victim)); rival >= 0) {
    drop_pin(victim);
    return GetBufferDescriptor(rival);
  }
  model::require(std::ranges::count(page_in, page) == 0, "a page is in two buffers");
  page_in[id_of(victim)] = page;
  model::require(try_to_retag(victim, 1, page), "an emptied victim was pinned");
  finish_read(victim, page);
  return &victim;
}

BufferDesc* buffer_alloc(uint32 page, BufferDesc& victim) {
  BufferTag tag(page);
  if (BufferDesc* cached = pin_in_version(major_version, &tag, nullptr)) {
    return cached;
  }
  const int found = lookup_and_pin_in_version(major_version, &tag, nullptr);
  return found >= 0 ? GetBufferDescriptor(found) : map_page(page, victim);
}

// Accepts null, for a backend whose victim was in use.
void read_and_release(BufferDesc* desc, uint32 page) {
  if (desc == nullptr) {
    return;
  }
  model::require(page_in[id_of(*desc)] == page, "a pin on another page's buffer");
  while (!is_valid_in_version(major_version, desc)) {
    os::pause();
  }
  model::require(desc->page.read() == page, "a read of another page");
  drop_pin(*desc);
}

model::Body reader(uint32 page, int victim) {
  return [=] { read_and_release(buffer_alloc(page, shared->buffers[victim]), page); };
}

model::Body extender(uint32 page, int victim) {
  return [=] { read_and_release(map_page(page, shared->buffers[victim]), page); };
}

class PostgresMissModel : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    major_version = GetParam();
    waits_for_owner = 0;
  }
  void TearDown() override { EXPECT_GT(waits_for_owner, 0U) << "no entry was seen in transit"; }

  // The first buffer starts with `page`, and the second is free.
  static void race(uint32 page, const std::vector<model::Body>& backends) {
    const auto scenario = [&] {
      Shared memory{{{kIdle, page}, {0, kNoPage}}};
      shared = &memory;
      memory.entries[page].store(1, relaxed);
      page_in[0] = page;
      page_in[1] = kNoPage;
      model::run(backends);
      for (const uint32 each : {kWanted, kOther}) {
        const auto holder = std::ranges::find(page_in, each) - page_in;
        EXPECT_EQ(memory.entries[each].load(relaxed), holder < 2 ? holder + 1 : 0);
      }
      for (const BufferDesc& desc : memory.buffers) {
        EXPECT_EQ(desc.state.load(relaxed) & (kPinMask | BM_LOCKED), 0U);
      }
    };
    if (backends.size() == 2) {  // Two that wait for a third could take turns without end.
      model::check(model::bounded(2, 0), scenario);
    }
    model::check(model::seeded(10'000), scenario);  // These have stale reads too.
  }
};

INSTANTIATE_TEST_SUITE_P(, PostgresMissModel, testing::Values(16, 17, 19),
                         testing::PrintToStringParamName());

TEST_P(PostgresMissModel, TwoBackendsMissOnePage) {
  race(kOther, {reader(kWanted, 0), reader(kWanted, 1)});
}

TEST_P(PostgresMissModel, AReaderRacesTheEvictionOfItsPage) {
  race(kWanted, {reader(kWanted, 1), reader(kOther, 0)});
}

// The entry that the reader saw is erased, and an equal one takes its place.
TEST_P(PostgresMissModel, APageReturnsToTheBufferThatItLeft) {
  race(kWanted, {reader(kWanted, 1), extender(kWanted, 0)});
}

// A drop has no pin, so its buffer can be reused while its entry is still leaving.
TEST_P(PostgresMissModel, AnExtensionRacesADropForItsPageAndBuffer) {
  const auto drop = [] { invalidate(shared->buffers[0], 0); };
  race(kWanted, {extender(kWanted, 0), drop});
}

TEST_P(PostgresMissModel, ThreeBackendsShareTwoBuffers) {
  race(kWanted, {reader(kWanted, 1), reader(kOther, 0), extender(kWanted, 0)});
}

}  // namespace
}  // namespace bufmap::test::model_bufmgr
