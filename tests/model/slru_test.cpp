// The SLRU under weak memory, over a disk that can be interrupted and can fail at every call.
#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/slru.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "model/checker.hpp"
#include "slru/client.hpp"
#include "support/files.hpp"

namespace bufmap::test {
namespace {

constexpr std::size_t kModelPageSize = 512;

// The first byte of each page of segment 0. The real file gives only its name and size.
struct Disk {
  std::array<std::byte, Slru::kSegmentPages> cached{}, durable{};
  unsigned failures_left = 0;
  detail::Atomic<std::uint32_t> calls{0};

  bool fails() {
    calls.fetch_add(1, detail::relaxed);  // A step, so that other threads can run.
    const bool failing = failures_left > 0 && model::choose(2) == 1;
    failures_left -= failing ? 1 : 0;
    errno = EIO;
    return failing;
  }
};
Disk* disk = nullptr;

// A copy races with whoever changes a page, which the checker follows only through atomics.
detail::Atomic<std::uint32_t>* words_of(void* page) {
  return static_cast<detail::Atomic<std::uint32_t>*>(page);
}

ssize_t read_from_disk(int fd, void* data, std::size_t size, off_t at) {
  if (size != kModelPageSize) {
    return pread(fd, data, size, at);  // FORMAT or STATE.
  }
  const std::byte stored = disk->cached[static_cast<std::size_t>(at) / size];
  words_of(data)[0].store(static_cast<std::uint32_t>(stored), detail::relaxed);
  return disk->fails() ? -1 : static_cast<ssize_t>(size);
}

ssize_t write_to_disk(int fd, const void* data, std::size_t size, off_t at) {
  if (size != kModelPageSize) {
    return pwrite(fd, data, size, at);
  }
  if (disk->fails()) {
    return -1;
  }
  disk->cached[static_cast<std::size_t>(at) / size] = *static_cast<const std::byte*>(data);
  return static_cast<ssize_t>(size);
}

int sync_disk(int /*fd*/) {
  if (disk->fails()) {
    return -1;
  }
  disk->durable = disk->cached;
  return 0;
}

// Adds one to a page, and says whether it could.
bool increment(Slru::Client& client, std::uint64_t number) {
  Result<Slru::ExclusivePage> page = client.read_exclusive(number);
  if (page) {
    std::byte& count = page->data()[0];
    detail::os::note_write(&count, 1);
    count = static_cast<std::byte>(static_cast<int>(count) + 1);
    page->mark_dirty();
  }
  return page.ok();
}

class SlruModel : public testing::Test {
 protected:
  using Scenario = std::function<void(Slru::Client&, Slru::Client&)>;

  // Each execution starts with one bank that holds pages 0 to 7. Page 0 is 1, dirty, and the
  // victim.
  void check(const model::Search& search, unsigned failures, const Scenario& scenario) {
    const Slru::Config config{directory_.c_str(), 8, kModelPageSize};
    ASSERT_TRUE(Slru::create(memory_, config));
    const FileFaults restorer;
    detail::file_calls.pread = read_from_disk;
    detail::file_calls.pwrite = write_to_disk;
    detail::file_calls.fsync = sync_disk;
    detail::file_calls.fdatasync = [](int) { return 0; };
    const auto execution = [&] {
      Disk fresh;
      disk = &fresh;
      if (!std::filesystem::exists(segment_)) {
        std::ofstream(segment_).seekp(Slru::kSegmentPages * kModelPageSize - 1).put('\0');
      }
      std::ranges::fill(memory_, std::byte{0});
      const Slru slru = *Slru::create(memory_, config);
      Slru::Client one = *slru.attach(), other = *slru.attach();
      increment(one, 0);
      for (std::uint64_t page = 1; page < 8; ++page) {
        EXPECT_TRUE(one.read_shared(page));
      }
      fresh.failures_left = failures;
      scenario(one, other);
      disk = nullptr;
    };
    model::check(search.reduced(), execution);
    model::check(model::seeded(300), execution);
  }

  // Runs `doomed` in a process that may die at any step, beside `survivor`. True if it lived.
  bool run_with_mortal(const std::function<void(detail::SlruClient&)>& doomed,
                       const model::Body& survivor) {
    const Slru::Config config{directory_.c_str(), 8, kModelPageSize};
    detail::SlruClient client(*reinterpret_cast<detail::SlruHeader*>(memory_),
                              *detail::SlruFiles::open(config, false), nullptr, nullptr);
    bool lived = false;
    const auto life = [&] {
      model::require(client.join() == Status::ok, "a process could not attach");
      doomed(client);
    };
    model::run({[&] { lived = model::run_mortal(life); }, survivor});
    return lived;
  }

  static int durable(std::size_t page) { return static_cast<int>(disk->durable[page]); }

  static int durable_after_flush(Slru::Client& client, std::size_t page) {
    disk->failures_left = 0;
    EXPECT_EQ(client.flush(), Status::ok);
    return durable(page);
  }

  TempDirectory directory_;
  std::string segment_ = directory_ / "000000000000000";
  alignas(kAlignment) static inline std::byte memory_[16384];
};

TEST_F(SlruModel, TwoMissesShareOneBuffer) {
  check(model::bounded(1, 0), 1, [](Slru::Client& one, Slru::Client& other) {
    bool counted[2] = {};
    model::run(
        {[&] { counted[0] = increment(one, 8); }, [&] { counted[1] = increment(other, 8); }});
    EXPECT_EQ(durable_after_flush(one, 8), std::ranges::count(counted, true));
    EXPECT_EQ(durable(0), 1);
  });
}

TEST_F(SlruModel, AnEvictionLosesNoUpdate) {
  check(model::bounded(1, 1), 1, [](Slru::Client& one, Slru::Client& other) {
    bool counted = false;
    model::run({[&] { counted = increment(one, 0); }, [&] { increment(other, 8); }});
    EXPECT_EQ(durable_after_flush(one, 0), counted ? 2 : 1);
  });
}

TEST_F(SlruModel, AReaderNeverSeesAHalfLoadedPage) {
  check(model::bounded(1, 0), 0, [](Slru::Client& one, Slru::Client& other) {
    disk->cached[8] = std::byte{42};
    const auto read = [](Slru::Client& client) {
      const Slru::SharedPage page = *client.read_shared(8);
      detail::os::note_read(page.data().data(), 1);
      model::require(page.data()[0] == std::byte{42}, "a reader saw another page's bytes");
    };
    model::run({[&] { read(one); }, [&] { read(other); }});
  });
}

TEST_F(SlruModel, AFlushOutwaitsAWriteThatMayFail) {
  check(model::bounded(1, 0), 1, [](Slru::Client& one, Slru::Client& other) {
    const auto confirm = [](Status status) {
      model::require(status != Status::ok || durable(0) == 1, "success, but nothing is durable");
    };
    model::run({[&] { confirm(one.write_back(0)); }, [&] { confirm(other.flush()); }});
  });
}

TEST_F(SlruModel, ATruncatedFileNeverComesBack) {
  check(model::bounded(1, 0), 0, [this](Slru::Client& one, Slru::Client& other) {
    model::run({[&] { increment(one, 8); }, [&] { EXPECT_EQ(other.truncate(32), Status::ok); }});
    EXPECT_EQ(one.flush(), Status::ok);
    EXPECT_FALSE(std::filesystem::exists(segment_));
  });
}

TEST_F(SlruModel, AMissWritesOnePageAtMost) {
  check(model::bounded(1, 0), 0, [](Slru::Client& one, Slru::Client& other) {
    for (std::uint64_t page = 0; page < 8; ++page) {
      increment(other, page);
    }
    model::run({[&] { increment(one, 8); }, [&] { increment(other, 0); }});
    EXPECT_LE(one.stats().writes, 1U);
  });
}

TEST(SlruLockModel, ReadersAndAWriterExcludeEachOther) {
  const auto scenario = [](bool two_readers) {
    detail::BankLock lock{};
    const detail::ProcessId self = detail::os::current_process(&lock);
    model::Plain<int> value;
    const auto read = [&] {
      detail::BankLock::Slot slot = 0;
      if (!lock.try_lock_shared(self, slot)) {
        lock.lock(self);
        model::require(lock.add_reader(self, slot), "no slot was free");
        lock.unlock();
      }
      value.read();
      lock.unlock_shared(slot);
    };
    const auto write = [&] {
      lock.lock(self);
      model::require(lock.drain(self), "the readers did not leave");
      value.write(1);
      lock.unlock();
    };
    two_readers ? model::run({read, read, write}) : model::run({read, write});
  };
  model::check(model::bounded(2, 1), [&] { scenario(false); });
  model::check(model::seeded(2000), [&] { scenario(true); });
}

TEST(SlruLockModel, LosesNoWakeUp) {
  const auto scenario = [] {
    detail::BankLock lock{};
    model::Plain<int> count;
    const auto add = [&] {
      lock.lock(detail::os::current_process(&lock));
      count.write(count.read() + 1);
      lock.unlock();
    };
    model::run({add, add, [&] { add(), add(); }});
    EXPECT_EQ(count.read(), 4);
  };
  model::check(model::bounded(2, 1).without_timeouts(), scenario);
  model::check(model::seeded(3000).without_timeouts(), scenario);
}

// Sets the first two words of a page.
void set_pair(std::span<std::byte> page, std::uint32_t value) {
  words_of(page.data())[0].store(value, detail::relaxed);
  words_of(page.data())[1].store(value, detail::relaxed);
}

Result<std::array<std::uint32_t, 2>> copy_pair(Slru::Client& client, std::uint64_t page) {
  std::array<std::uint32_t, 2> pair{};
  const Status status = client.read(page, 0, std::as_writable_bytes(std::span(pair)));
  return status == Status::ok ? Result(pair) : status;
}

TEST_F(SlruModel, ACopyHasAllOfAnEditOrNone) {
  check(model::bounded(1, 2), 0, [](Slru::Client& one, Slru::Client& other) {
    model::run({[&] { set_pair(one.read_exclusive(3)->data(), 5); },
                [&] {
                  const auto [first, second] = *copy_pair(other, 3);
                  model::require(first == second, "a copy has half of an edit");
                }});
  });
}

TEST_F(SlruModel, ACopyIsNeverOfTheBuffersNextPage) {
  check(model::bounded(1, 1), 0, [](Slru::Client& one, Slru::Client& other) {
    disk->cached[8] = std::byte{42};
    model::run({[&] { EXPECT_TRUE(one.read_shared(8)); },
                [&] { model::require(copy_pair(other, 0)->at(0) == 1, "another page's bytes"); }});
  });
}

using Access = detail::SlruClient::Access;

TEST_F(SlruModel, ADeathInAMissLosesNobodysUpdate) {
  check(model::bounded(1, 0), 0, [this](Slru::Client& one, Slru::Client&) {
    const auto doomed = [](detail::SlruClient& client) {
      for (const Access access : {Access::exclusive, Access::shared}) {
        model::require(client.hold(8, access) == Status::ok, "a miss failed");
        if (access == Access::exclusive) {
          client.held_data()[0] = std::byte{1};
          client.mark_dirty(0);
        }
        client.release();
      }
    };
    const bool lived = run_with_mortal(doomed, [&] { EXPECT_TRUE(increment(one, 0)); });
    const int seen = static_cast<int>(one.read_exclusive(8)->data()[0]);
    EXPECT_TRUE(seen == 1 || !lived);
    EXPECT_EQ(durable_after_flush(one, 8), seen);
    EXPECT_EQ(durable(0), 2);
  });
}

TEST_F(SlruModel, ADeathInAnEditIsNeverHidden) {
  check(model::bounded(2, 0), 0, [this](Slru::Client& one, Slru::Client&) {
    set_pair(one.read_exclusive(0)->data(), 1);
    const auto doomed = [](detail::SlruClient& client) {
      model::require(client.hold(0, Access::exclusive) == Status::ok, "a hit failed");
      set_pair(client.held_data(), 5);
      client.release();
    };
    run_with_mortal(doomed, [&] {
      const auto pair = copy_pair(one, 0);
      model::require(pair ? pair->at(0) == pair->at(1) && pair->at(0) != 0
                          : pair.status() == Status::client_died,
                     "a page was torn or lost in silence");
    });
  });
}

TEST_F(SlruModel, ADeathInAStoreOrAFlushTearsNothing) {
  check(model::bounded(1, 0), 0, [this](Slru::Client& one, Slru::Client&) {
    const auto doomed = [](detail::SlruClient& client) {
      model::require(client.store(1, 0, 7) == Status::ok && client.flush() == Status::ok, "failed");
    };
    run_with_mortal(doomed, [&] { EXPECT_TRUE(copy_pair(one, 1)); });
    EXPECT_EQ(durable_after_flush(one, 1), copy_pair(one, 1)->at(0));
    EXPECT_EQ(durable(0), 1);
  });
}

// The kernel's lock is real. The editor asks it whenever its wait for the count times out.
TEST_F(SlruModel, AnEditorWaitsForAReaderThatIsOnlyCounted) {
  check(model::bounded(2, 0), 0, [](Slru::Client& one, Slru::Client& other) {
    detail::BankLock& lock =
        reinterpret_cast<detail::SlruHeader*>(memory_)->banks()[0].reader_lock();
    std::array<detail::BankLock::Slot, detail::BankLock::kSlots> slots{};
    for (auto& slot : slots) {
      EXPECT_TRUE(lock.try_lock_shared(detail::os::current_process(&lock), slot));
    }
    std::optional<Slru::SharedPage> counted = *one.read_shared(0);
    std::ranges::for_each(slots, [&](auto slot) { lock.unlock_shared(slot); });
    const auto read = [&] {
      detail::os::note_read(counted->data().data(), 1);
      counted.reset();
    };
    model::run({read, [&] { EXPECT_TRUE(increment(other, 0)); }});
  });
}

}  // namespace
}  // namespace bufmap::test
