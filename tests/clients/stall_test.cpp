// What it costs to look for the dead while many processes wait for one that is only slow.
#include <bufmap/slru.hpp>

#include <atomic>
#include <chrono>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

#include "clients/structures.hpp"
#include "os/wait.hpp"
#include "procarray/shared.hpp"
#include "support/await.hpp"
#include "support/files.hpp"
#include "support/stepper.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;

class Stall : public testing::Test {
 protected:
  static constexpr unsigned kWaiters = 40;

  // All call wait(), and are let go two periods after the first look. A look may judge `suspects`.
  static void expect_bounded(unsigned suspects, const std::function<void(unsigned)>& wait,
                             const std::function<void()>& let_go) {
    constexpr auto kPeriod = detail::DeathWatch::kPeriod;
    std::atomic<unsigned> verdicts = 0;
    const auto start = std::chrono::steady_clock::now();
    std::jthread waiters(run_threads, kWaiters, [&](unsigned i) {
      Stepper stepper;
      stepper.process = detail::ProcessId{i + 1};
      stepper.judge = [&](detail::ProcessId) {
        ++verdicts;
        return false;
      };
      wait(i);
    });
    await([&] { return verdicts != 0; });
    std::this_thread::sleep_for(2 * kPeriod);
    let_go();
    waiters.join();
    EXPECT_LE(verdicts, (std::chrono::steady_clock::now() - start) / kPeriod * suspects);
  }
};

TEST_F(Stall, OfTheScalableLock) {
  Placed<ScalableLWLock> lock({kWaiters + 1});
  ScalableLWLock::Client holder = *lock->attach();
  std::shared_lock held(holder);
  const auto wait = [&](unsigned i) BUFMAP_NO_ANALYSIS {
    ScalableLWLock::Client client = *lock->attach();
    i % 4 == 0 ? client.lock() : client.lock_shared();
  };
  expect_bounded(kWaiters, wait, [&] { held.unlock(); });
}

TEST_F(Stall, OfTheProcArray) {
  Placed<ProcArray> array({.max_clients = kWaiters});
  std::unique_lock held(reinterpret_cast<detail::ProcArrayHeader*>(array.memory().data())->lock);
  const auto wait = [&](unsigned i) {
    if (i % 2 == 0) {
      array->oldest_xmin();  // There are more of these than visitors' slots.
      return;
    }
    ProcArray::Client client = *array->join();
    Snapshot snapshot;
    EXPECT_TRUE(client.begin() == Status::ok && client.take_snapshot(snapshot) == Status::ok);
  };
  expect_bounded(kWaiters, wait, [&] { held.unlock(); });
}

class PoolStall : public Stall {
 protected:
  BufferPool::Client attach() { return *pool->attach(make_storage(zero_storage)); }

  Placed<BufferPool> pool{{.buffers = 1, .max_clients = kWaiters + 1, .page_size = 512}};
  BufferPool::Client holder = attach();
  BufferPool::Page held = *holder.get_shared({});
};

TEST_F(PoolStall, OfALock) {
  const auto wait = [&](unsigned i) {
    BufferPool::Client client = attach();
    EXPECT_TRUE(i % 2 == 0 ? client.get_exclusive({}) : client.get_shared({}));
  };
  expect_bounded(kWaiters, wait, [&] { held.release(); });
}

// A full pool has looks of its own, and the first is at once.
TEST_F(PoolStall, AmongClientsThatKeepTrying) {
  std::atomic<bool> done = false;
  const auto poll = [&](unsigned i) {
    for (BufferPool::Client client = attach(); !done;) {
      const Status status = i % 3 == 0   ? client.get({0, 0, 0, 0, 1}).status()
                            : i % 3 == 1 ? client.drop(Range::fork({}))
                                         : client.get({})->lock_for(LockMode::exclusive, 1ms);
      EXPECT_NE(status, Status::ok);
      std::this_thread::sleep_for(5ms);
    }
  };
  expect_bounded(3 * kWaiters, poll, [&] { done = true; });
}

TEST_F(PoolStall, ARefusedDropOrAShortWaitJudgesNobody) {
  Stepper stepper;
  stepper.process = detail::ProcessId{1};
  EXPECT_EQ(attach().drop(Range::fork({})), Status::page_pinned);
  EXPECT_EQ(attach().get({})->lock_for(LockMode::exclusive, 1us), Status::timed_out);
  EXPECT_EQ(stepper.verdicts, 0U);
}

TEST_F(Stall, OfAnSlruBank) {
  const TempDirectory directory;
  Placed<Slru> slru({.directory = directory.c_str(), .buffers = 8, .scratch = true});
  Slru::Client holder = *slru->attach();
  std::optional held = *holder.read_shared(0);
  const auto wait = [&](unsigned) { EXPECT_TRUE(slru->attach()->read_exclusive(0)); };
  // A look judges the reader, the mutex's holder and the next.
  expect_bounded(3, wait, [&] { held.reset(); });
}

TEST_F(Stall, OfAnSlruWrite) {
  const TempDirectory directory;
  Placed<Slru> slru({.directory = directory.c_str(), .buffers = 8});
  std::atomic<bool> writing = false;
  const Slru::LogHook stall = [](void* context, std::uint64_t) {
    auto& flag = *static_cast<std::atomic<bool>*>(context);
    flag = true;
    flag.wait(true);
    return 0;
  };
  Slru::Client writer = *slru->attach(stall, &writing);
  writer.zero(0)->mark_dirty(1);
  const std::jthread thread([&] { EXPECT_EQ(writer.flush(), Status::ok); });
  await([&] { return writing.load(); });
  const auto wait = [&](unsigned) { EXPECT_TRUE(slru->attach()->read_exclusive(0)); };
  expect_bounded(3, wait, [&] { writing = false, writing.notify_all(); });
}

}  // namespace
}  // namespace bufmap::test
