// The steps that the locks take, watched and steered through the seam.
#include <algorithm>
#include <atomic>
#include <deque>
#include <set>

#include "mixed_calls.hpp"
#include "subjects.hpp"
#include "support/clients.hpp"
#include "support/scale.hpp"
#include "support/stepper.hpp"
#include "waiter.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;
using detail::Instant;

// The clock runs fast, so that every spin is short and equally long.
constexpr Instant kTick = 1ms, kStart = 1s;

struct Cost {
  explicit Cost(const std::function<void()>& body) {
    Stepper stepper(kTick);
    stepper.time = kStart;
    stepper.before_access = [&](Step step, const Access& access) {
      if (step != Step::load) {
        lines_written.insert(reinterpret_cast<std::uintptr_t>(access.address) / detail::kLineBytes);
      }
    };
    body();
    steps = stepper.accesses() + stepper.sleeps + stepper.wakes;
    additions = stepper.additions;
  }

  unsigned steps = 0, additions = 0;
  std::set<std::uintptr_t> lines_written;
};

TEST(CompactSteps, ASharedAcquireIsOneAdditionAndSoIsItsRelease) {
  LWLock lock;
  const auto expect_one_addition = [](const Cost& cost) {
    EXPECT_EQ(cost.steps, 1);
    EXPECT_EQ(cost.additions, 1);
  };
  const auto read = [&](unsigned) {
    expect_one_addition(Cost([&] { lock.lock_shared(); }));
    expect_one_addition(Cost([&] { lock.unlock_shared(); }));
  };
  read(0);

  lock.lock();  // Sleepers leave their flags behind.
  std::optional<Waiter> reader(std::in_place, [&] { const std::shared_lock guard(lock); });
  std::optional<Waiter> writer(std::in_place, [&] { const std::unique_lock guard(lock); });
  lock.unlock();
  reader.reset();
  writer.reset();
  const std::shared_lock guard(lock);
  run_threads(8, read);
}

TEST(ScalableSteps, EachReaderWritesOneLineOfItsOwn) {
  Scalable subject;
  ScalableLWLock::Client clients[] = {subject.client(), subject.client(), subject.client()};
  const auto lines_written = [&](std::size_t by_each) {
    std::set<std::uintptr_t> lines;
    for (auto& client : clients) {
      Cost cost([&] { const std::shared_lock guard(client); });
      EXPECT_EQ(cost.lines_written.size(), by_each);
      lines.merge(cost.lines_written);
    }
    return lines.size();
  };
  EXPECT_EQ(lines_written(1), 3);
  EXPECT_TRUE(can_write(subject));
  EXPECT_EQ(lines_written(2), 4);  // They also share the compact lock for a while.
  for (int i = 0; i < 100; ++i) {
    const std::shared_lock guard(clients[0]);
  }
  EXPECT_EQ(lines_written(1), 3);
}

TEST(ScalableSteps, NoRateOfWritersMakesThemReadEveryLineEachTime) {
  constexpr unsigned kCalls = 4000;
  for (const unsigned write_every : {1U, 2U, 10U, 100U, 300U}) {
    Scalable subject;
    std::deque<ScalableLWLock::Client> clients;
    std::generate_n(std::back_inserter(clients), 256, [&] { return subject.client(); });
    const Cost cost([&] {
      for (unsigned i = 0; i < kCalls; ++i) {
        auto& client = clients[i % clients.size()];
        i % write_every == 0 ? client.lock() : client.lock_shared();
        client.release();
      }
    });
    // A counted read takes 2 steps more, on its own line, to record its visit.
    EXPECT_LT(cost.steps, (7 + 2) * kCalls) << "a write in every " << write_every;
  }
}

// Each client's share of the reads is far less than the debt.
TEST(ScalableSteps, TheBiasStaysOffUnderFrequentWritersAndComesBackAfterThem) {
  Scalable subject;
  std::deque<ScalableLWLock::Client> clients;
  std::generate_n(std::back_inserter(clients), 256, [&] { return subject.client(); });
  const auto steps = [&](unsigned calls, unsigned write_every) {
    return Cost([&] {
             for (unsigned i = 1; i <= calls; ++i) {
               auto& client = clients[i % 2];
               i % write_every == 0 ? client.lock() : client.lock_shared();
               client.release();
             }
           })
        .steps;
  };
  const auto biased_read = steps(1, 2);
  steps(1000, 2);
  for (int i = 0; i < 2000; ++i) {
    ASSERT_LT(steps(2, 2), clients.size()) << "a writer has read every line";
  }
  for (unsigned i = 0; i < 4 * clients.size(); ++i) {
    const std::shared_lock guard(clients[i % clients.size()]);
  }
  EXPECT_EQ(steps(1, 2), biased_read);
}

TEST(ScalableSteps, AWriterFindsTheReaderOfEachLine) {
  constexpr std::size_t kClients = 19;  // A writer reads eight lines at a time, and then the rest.
  for (std::size_t reader = 0; reader < kClients; ++reader) {
    Scalable subject;
    std::deque<ScalableLWLock::Client> clients;
    std::generate_n(std::back_inserter(clients), kClients, [&] { return subject.client(); });
    const std::shared_lock guard(clients[reader]);
    EXPECT_FALSE(std::unique_lock(clients[(reader + 1) % kClients], std::try_to_lock)) << reader;
  }
}

template <class Subject>
class Steps : public testing::Test {};
TYPED_TEST_SUITE(Steps, BothLocks, );

TYPED_TEST(Steps, LeavingAndReleasingCostTheSameBehindManyWaiters) {
  const auto steps_behind = [](unsigned count) {
    TypeParam subject;
    auto&& holder = subject.client();
    auto&& leaver = subject.client();
    holder.lock();
    std::deque<Waiter> waiters;
    for (unsigned i = 0; i < count; ++i) {
      waiters.emplace_back([&subject, i] {
        auto&& lock = subject.client();
        i % 2 == 0 ? void(std::unique_lock(lock)) : void(std::shared_lock(lock));
      });
    }
    const Cost cost([&] {
      // A longer wait would include a look for dead clients.
      EXPECT_FALSE(leaver.try_lock_for(100ms));
      EXPECT_FALSE(leaver.try_lock_shared_for(100ms));
      holder.unlock();
    });
    return cost.steps;
  };
  EXPECT_EQ(steps_behind(48), steps_behind(2));
}

// The worst schedule for a thread. Two rivals take the lock before each of its
// steps if they can, and let go only while it sleeps, one at a time.
template <class Subject>
class Rivals {
 public:
  static constexpr unsigned kStarved = 100;

  Rivals(Subject& subject, bool write)
      : first_(subject.client()), second_(subject.client()), write_(write) {}
  ~Rivals() {
    while (!holders_.empty()) {
      let_one_go();
    }
  }

  void enter() {
    const detail::Observing unobserved(nullptr);
    for (Lock* rival : {&first_, &second_}) {
      if (entries < kStarved && std::ranges::count(holders_, rival) == 0 &&
          (write_ ? rival->try_lock() : rival->try_lock_shared())) {
        holders_.push_back(rival);
        ++entries;
      }
    }
  }
  void let_one_go() {
    const detail::Observing unobserved(nullptr);
    if (!holders_.empty()) {
      write_ ? holders_.front()->unlock() : holders_.front()->unlock_shared();
      holders_.pop_front();
    }
  }

  unsigned entries = 0;

 private:
  using Client = decltype(std::declval<Subject>().client());
  using Lock = std::remove_reference_t<Client>;

  Client first_;
  Client second_;
  bool write_;
  std::deque<Lock*> holders_;
};

TYPED_TEST(Steps, AWaiterIsOvertakenOnlyAFewTimes) {
  for (const auto& [writes, rivals_write] : {std::pair(true, true), {true, false}, {false, true}}) {
    for (const std::chrono::hours limit : {1h, std::chrono::hours::max()}) {
      SCOPED_TRACE(testing::Message() << writes << rivals_write << ' ' << limit.count());
      TypeParam subject;
      auto&& lock = subject.client();
      Rivals rivals(subject, rivals_write);
      {
        Stepper stepper(kTick);
        stepper.time = kStart;
        stepper.is_woken = true;
        stepper.before_access = [&](Step, const Access&) { rivals.enter(); };
        stepper.before_sleep = [&](Instant) { rivals.let_one_go(); };
        ASSERT_TRUE(writes ? lock.try_lock_for(limit) : lock.try_lock_shared_for(limit));
      }
      writes ? lock.unlock() : lock.unlock_shared();
      EXPECT_GT(rivals.entries, 0);
      EXPECT_LT(rivals.entries, 10);
    }
  }
}

// Lets one more reader in before each step of a thread, which fails that
// thread's every compare-and-swap. The readers leave once they are barred.
class ArrivingReaders {
 public:
  static constexpr unsigned kStarved = 1000;

  explicit ArrivingReaders(LWLock& lock) : lock_(lock) {}

  void arrive() {
    const detail::Observing unobserved(nullptr);
    if (entries < kStarved && lock_.try_lock_shared()) {
      ++entries;
      return;
    }
    for (; exits_ < entries; ++exits_) {
      lock_.unlock_shared();
    }
  }

  unsigned entries = 0;

 private:
  LWLock& lock_;
  unsigned exits_ = 0;
};

TEST(CompactSteps, AQueuedWriterDefersForABoundedTimeAndOnlyIfReadersHaveSlept) {
  const auto readers_ahead = [](bool have_slept, std::chrono::hours limit) {
    LWLock lock;
    if (have_slept) {
      const std::unique_lock guard(lock);
      const Cost sleeper([&] { EXPECT_FALSE(lock.try_lock_shared_for(1h)); });
    }
    ArrivingReaders readers(lock);
    {
      Stepper stepper(kTick);
      stepper.time = kStart;
      stepper.before_access = [&](Step, const Access&) { readers.arrive(); };
      EXPECT_TRUE(lock.try_lock_for(limit));
    }
    lock.unlock();
    return readers.entries;
  };
  constexpr auto kUntimed = std::chrono::hours::max();
  const unsigned usual = readers_ahead(false, kUntimed);
  EXPECT_LT(usual, 20);
  EXPECT_LT(readers_ahead(true, 1h), 20);
  EXPECT_GE(readers_ahead(true, kUntimed), usual + 30);
  EXPECT_LT(readers_ahead(true, kUntimed), usual + 50);
}

// Stalls now and then between any two steps, where a wake-up could be lost.
void inject_pauses(Stepper& stepper, std::mt19937& random) {
  const auto stall = [&random](unsigned one_in) {
    if (random() % one_in == 0) {
      std::this_thread::sleep_for(10us);
    }
  };
  stepper.before_access = [stall](Step, const Access&) { stall(200); };
  stepper.before_sleep = [stall](Instant) { stall(4); };
  stepper.before_wake = [stall] { stall(4); };
}

// The bouts are short because a later call could make up for a lost wake-up.
TYPED_TEST(Steps, MixedCallsWithInjectedPausesAllFinish) {
  TypeParam subject;
  GuardedRecord record;
  std::atomic<std::uint64_t> writes = 0;
  for (unsigned bout = 0; bout < scaled(100); ++bout) {
    run_threads(6, [&](unsigned client) {
      auto&& lock = subject.client();
      std::mt19937 random(6 * bout + client);
      Stepper stepper;
      inject_pauses(stepper, random);
      writes += make_mixed_calls(lock, record, 6 * bout + client, bout % 2 == 0 ? 30 : 140);
    });
    ASSERT_TRUE(can_write(subject));
  }
  EXPECT_EQ(record.after, writes);
}

}  // namespace
}  // namespace bufmap::test
