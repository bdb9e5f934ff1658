// The unlocked pin of src/postgres/bufmap_pin.h, against each version's protocol. The guess
// always names one buffer, however wrong.
#include <gtest/gtest.h>

#include "postgres/model_bufmgr.hpp"

namespace bufmap::test::model_bufmgr {
namespace {

void pin_free_buffer(BufferDesc& desc) {
  const uint64 before = update_unlocked(desc, [](uint64 state) { return state + 1; });
  model::require(before == 0, "a free buffer was pinned or used");
}

void fill_empty_buffer(BufferDesc& desc, uint32 page) {
  model::require(try_to_retag(desc, 1, page), "an emptied buffer was pinned");
  finish_read(desc, page);
}

// Puts `page` into a victim that the caller has pinned, unless another backend has too.
bool try_to_evict(BufferDesc& desc, uint32 page) {
  if (!try_to_retag(desc, 1, major_version == 15 ? page : kNoPage)) {
    return false;
  }
  major_version == 15 ? finish_read(desc, page) : fill_empty_buffer(desc, page);
  return true;
}

void wait_for_cleanup_lock(BufferDesc& desc) {
  const uint64 state = lock_header(desc);
  if (pins_in(unlock_header(desc, state, pins_in(state) > 1 ? kCleanupWaiter : 0)) > 1) {
    while (desc.waiter_woken.load(acquire) == 0) {
      os::pause();
    }
  }
  unlock_header(desc, lock_header(desc), 0, kCleanupWaiter);
}

BufferDesc& hinted_buffer(Shared& memory) {
  shared = &memory;
  memory.entries[kWanted].store(1, relaxed);
  return memory.buffers[0];
}

// The reader. Returns whether it had a hit, whose pin it keeps.
bool read_wanted_page() {
  const BufferTag tag(kWanted);
  const BufferDesc* desc = pin_in_version(major_version, &tag, nullptr);
  model::require(desc == nullptr || desc->page.read() == kWanted, "a hit on another page");
  return desc != nullptr;
}

class PostgresPinModel : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    major_version = GetParam();
    stray_pins = 0;
    has_own_pin = false;
  }

  // The buffer holds `page`. `other` starts with `own_pins` on it, and ends with one.
  template <class Other>
  static void race_a_reader_with(uint32 page, uint32 own_pins, Other other) {
    uint64 hits = 0;
    model::check(model::bounded(3, 1), [&] {
      Shared memory{{{kIdle + own_pins, page}, {0, kNoPage}}};
      BufferDesc& desc = hinted_buffer(memory);
      const auto read = [&] {
        if (read_wanted_page()) {
          ++hits;
          drop_pin(desc);
        }
      };
      const auto disturb = [&] {
        other(desc);
        drop_pin(desc);
      };
      model::run({read, disturb});
      EXPECT_EQ(desc.state.load(relaxed) & ~uint64{kUsageMask}, BM_VALID);
    });
    EXPECT_GT(hits, 0U);
  }
};

INSTANTIATE_TEST_SUITE_P(, PostgresPinModel, testing::Values(15, 17, 19),
                         testing::PrintToStringParamName());

TEST_P(PostgresPinModel, RacesAnEvictionAndThenACleanupLock) {
  race_a_reader_with(kWanted, 1, [](BufferDesc& desc) {
    if (try_to_evict(desc, kOther)) {
      wait_for_cleanup_lock(desc);
      desc.page.write(kOther);
    }
  });
  EXPECT_GT(stray_pins, 0U);
}

TEST_P(PostgresPinModel, RacesADropAndThenAReuse) {
  race_a_reader_with(kWanted, 0, [](BufferDesc& desc) {
    while (pins_in(desc.state.load(relaxed)) > 0 || !try_to_retag(desc, 0, kNoPage)) {
      os::pause();
    }
    pin_free_buffer(desc);
    fill_empty_buffer(desc, kOther);
  });
  EXPECT_GT(stray_pins, 0U);
}

// The table names the buffer before it has the tag. In 15 it is even valid then, with the old page.
TEST_P(PostgresPinModel, RacesTheReadOfItsOwnPage) {
  race_a_reader_with(kOther, 1, [](BufferDesc& desc) { try_to_evict(desc, kWanted); });
}

TEST_P(PostgresPinModel, RacesAContentLockAndAHeaderLock) {
  race_a_reader_with(kWanted, 1, [](BufferDesc& desc) {
    const uint64 content_lock = major_version >= 19 ? kContentLock : 0;
    desc.state.fetch_add(content_lock, seq_cst);
    unlock_header(desc, lock_header(desc));
    desc.state.fetch_sub(content_lock, seq_cst);
  });
}

TEST_P(PostgresPinModel, ARepeatedPinSeesAPageThatAnotherBackendRead) {
  model::check(model::exhaustive(), [] {
    Shared memory{{{uint64{2} * BUF_REFCOUNT_ONE, kWanted}, {0, kNoPage}}};
    BufferDesc& desc = hinted_buffer(memory);
    has_own_pin = true;
    model::run({[] { read_wanted_page(); }, [&] { finish_read(desc, kWanted); }});
  });
}

}  // namespace
}  // namespace bufmap::test::model_bufmgr
