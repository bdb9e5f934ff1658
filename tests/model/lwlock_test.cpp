// Both locks under the model checker. A breach of exclusion or a weak order shows as a data race,
// and a lost wake-up as a deadlock.
#include <bufmap/lwlock.hpp>
#include <bufmap/scalable_lwlock.hpp>

#include <gtest/gtest.h>

#include <string>
#include <type_traits>
#include <vector>

#include "model/checker.hpp"

namespace bufmap::test {
namespace {

// The time limit of a timed call. No spin outlasts the compact lock's, so only the checker ends a
// wait. The scalable lock's is within reach of a writer that sleeps a little at a time.
template <class Lock>
constexpr std::chrono::milliseconds kLimit(std::is_same_v<Lock, LWLock> ? 1'000'000 : 15);

class CompactSubject {
 public:
  LWLock& client() { return lock_; }

 private:
  LWLock lock_;
};

class ScalableSubject {
 public:
  ScalableLWLock::Client client() const { return *lock_.attach(); }
  void recover() const { lock_.recover(); }

 private:
  alignas(kAlignment) std::byte memory_[10 * kAlignment];
  ScalableLWLock lock_ = *ScalableLWLock::create(memory_, {model::kMaxThreads});
};

struct Guarded {
  void read() const {
    std::ignore = value.read();
    detail::os::yield();  // Others run while the lock is held, and the search pays nothing for it.
  }
  void write() {
    value.write(value.read() + 1);
    detail::os::yield();
  }

  model::Plain<int> value;
};

// Makes one call for each letter:
//   r w  read or write    s x  the same by a try    R W  the same with a time limit
//   d    write, downgrade and read
template <class Lock>
void play(Lock& lock, Guarded& data, const std::string& script) BUFMAP_NO_ANALYSIS {
  for (const char call : script) {
    const bool reads = call == 'r' || call == 's' || call == 'R';
    const bool taken = call == 's'   ? lock.try_lock_shared()
                       : call == 'x' ? lock.try_lock()
                       : call == 'R' ? lock.try_lock_shared_for(kLimit<Lock>)
                       : call == 'W' ? lock.try_lock_for(kLimit<Lock>)
                                     : (reads ? lock.lock_shared() : lock.lock(), true);
    if (!taken) {
      continue;
    }
    reads ? data.read() : data.write();
    if (call == 'd') {
      const int written = data.value.read();
      lock.downgrade();
      data.read();
      model::require(data.value.read() == written, "a writer got in during a downgrade");
    }
    reads || call == 'd' ? lock.unlock_shared() : lock.unlock();
  }
}

// A thread for each script, after `before` has run alone. The lock must end up free.
template <class Subject>
void play_together(const std::vector<std::string>& scripts, const std::string& before = {}) {
  Subject subject;
  Guarded data;
  const auto play_as_client = [&](const std::string& script) {
    auto&& lock = subject.client();
    play(lock, data, script);
  };
  play_as_client(before);
  std::vector<model::Body> threads;
  threads.reserve(scripts.size());
  for (const std::string& script : scripts) {
    threads.emplace_back([&] { play_as_client(script); });
  }
  model::run(threads);
  const int writes = data.value.read();
  play_as_client("x");
  model::require(data.value.read() == writes + 1, "the lock is not free at the end");
}

template <class Subject>
void check_scripts(const model::Search& search, const std::vector<std::string>& scripts,
                   const std::string& before = {}) {
  SCOPED_TRACE(testing::PrintToString(scripts));
  model::check(search, [&] { play_together<Subject>(scripts, before); });
}

template <class Subject>
void check_every_pair(const model::Search& search) {
  const std::string calls = "rwsxRWd";
  for (std::size_t i = 0; i < calls.size(); ++i) {
    for (std::size_t j = i; j < calls.size(); ++j) {
      check_scripts<Subject>(search, {{calls[i]}, {calls[j]}});
    }
  }
}

template <class Subject>
void check_random_scripts(unsigned executions) {
  model::check(model::seeded(executions), [] {
    const std::string calls = "rrwwwsxRWWd";
    std::vector<std::string> scripts(5);
    for (std::string& script : scripts) {
      for (unsigned left = 1 + model::choose(4); left != 0; --left) {
        script += calls[model::choose(static_cast<unsigned>(calls.size()))];
      }
    }
    play_together<Subject>(scripts);
  });
}

TEST(CompactModel, EveryPairOfCalls) { check_every_pair<CompactSubject>(model::bounded(3, 1)); }

TEST(CompactModel, AReaderThatBacksOutWakesTheDrainingWriter) {
  check_scripts<CompactSubject>(model::bounded(2, 0), {"r", "w", "r"});
}

TEST(CompactModel, WritersPassTheWakeUpOn) {
  check_scripts<CompactSubject>(model::bounded(2, 0), {"w", "w", "w"});
}

// A release wakes two readers, so it takes a third to depend on them.
TEST(CompactModel, ReadersPassTheWakeUpOn) {
  check_scripts<CompactSubject>(model::bounded(1, 0), {"w", "r", "r", "r"});
  check_scripts<CompactSubject>(model::seeded(5000), {"www", "R", "R", "r", "r"});
}

TEST(CompactModel, AWriterThatTimesOutStrandsNobody) {
  check_scripts<CompactSubject>(model::bounded(2, 0), {"r", "W", "r"});
  check_scripts<CompactSubject>(model::bounded(2, 0), {"ww", "W", "w"});
  // One time-out passes the other's deadline too, which may then give up with no sleep.
  check_scripts<CompactSubject>(model::seeded(20000), {"ww", "W", "W", "w"});
  check_scripts<CompactSubject>(model::seeded(20000), {"www", "WW", "WW", "WW", "w"});
}

// There are enough writes that writers queue for a handoff and readers stay counted.
TEST(CompactModel, WaitersThatKeepLosing) {
  check_scripts<CompactSubject>(model::seeded(2000), {"wwww", "wwww", "WWW", "rr", "RR"});
  check_scripts<CompactSubject>(model::seeded(3000), {"wwwwww", "wwwwww", "rr", "rr", "rr", "rr"});
}

// Readers sleep and get in again while one writer is queued and another arrives.
TEST(CompactModel, WritersDeferToReadersThatHaveSlept) {
  check_scripts<CompactSubject>(model::seeded(1000), {"wdwd", "dwdw", "www", "WWW", "rrr", "rrr"});
}

TEST(CompactModel, RandomScripts) { check_random_scripts<CompactSubject>(5000); }

TEST(CompactModel, OrWaitSeesTheHoldersWork) {
  model::check(model::bounded(2, 1), []() BUFMAP_NO_ANALYSIS {
    LWLock lock;
    model::Plain<bool> flushed;
    const bool shared = model::choose(2) == 1;
    const auto follow = [&]() BUFMAP_NO_ANALYSIS {
      if (shared ? lock.lock_shared_or_wait() : lock.lock_or_wait()) {
        shared ? lock.unlock_shared() : lock.unlock();
      }
      model::require(flushed.read(), "it returned before the holder had left");
    };
    const auto flush = [&]() BUFMAP_NO_ANALYSIS {
      flushed.write(true);
      lock.unlock();
    };
    lock.lock();
    model::run({flush, follow, follow});
  });
}

// The holder does not leave until it has been heard, so its release cannot make up for an update
// that wakes nobody.
TEST(CompactModel, WatchersMissNoUpdate) {
  model::check(model::bounded(3, 1), []() BUFMAP_NO_ANALYSIS {
    LWLock lock;
    LWLock unheard;
    LWLock::Variable progress;
    model::Plain<int> records[2];
    const auto insert = [&]() BUFMAP_NO_ANALYSIS {
      records[0].write(1);
      lock.update_variable(progress, 1);
      unheard.lock();
      records[1].write(1);
      lock.unlock();
    };
    const auto watch = [&]() BUFMAP_NO_ANALYSIS {
      model::require(lock.wait_for_variable(progress, 0) == 1 && records[0].read() == 1,
                     "the update was missed");
      unheard.unlock();
      model::require(!lock.wait_for_variable(progress, 1) && records[1].read() == 1,
                     "the release was missed");
    };
    lock.lock();
    unheard.lock();
    model::run({insert, watch});
  });
}

// In all of these the clients attach while others lock, and a line may pass from one to the next.
TEST(ScalableModel, EveryPairOfCalls) { check_every_pair<ScalableSubject>(model::bounded(2, 1)); }

// Only a stale read of the flag may leave a writer to its time-out.
TEST(ScalableModel, AReaderWakesTheWriterThatSleepsOnItsLine) {
  check_scripts<ScalableSubject>(model::bounded(3, 0).without_timeouts(), {"rr", "w"});
}

TEST(ScalableModel, AWriterThatGivesUpLeavesTheNextOneToWait) {
  check_scripts<ScalableSubject>(model::bounded(2, 1), {"r", "xWw"});
}

// Two clients' lines leave no debt, so the first read after a write turns the bias on again.
TEST(ScalableModel, TheBiasComesBackAfterAWrite) {
  check_scripts<ScalableSubject>(model::bounded(2, 1), {"rr", "rw"}, "wrr");
  check_scripts<ScalableSubject>(model::bounded(2, 1), {"wrw", "rr"});
  check_scripts<ScalableSubject>(model::bounded(2, 1), {"wwr", "r"});
  check_scripts<ScalableSubject>(model::bounded(2, 1), {"wwr", "r"}, "wr");
}

// The bias is off, so the readers are counted. A recount must take out the dead one alone.
TEST(ScalableModel, ARecountKeepsEveryLiveReader) {
  const auto scenario = [] {
    ScalableSubject subject;
    Guarded data;
    ScalableLWLock::Client writer = subject.client(), reader = subject.client();
    static_cast<void>(subject.client());  // With a third line, the write leaves a debt.
    play(writer, data, "w");
    model::run({[&] {
      model::run_mortal([&]() BUFMAP_NO_ANALYSIS {
        ScalableLWLock::Client doomed = subject.client();
        doomed.lock_shared();
        model::die();
      });
    }});
    model::run(
        {[&] { subject.recover(), play(writer, data, "w"); }, [&] { play(reader, data, "r"); }});
  };
  model::check(model::bounded(2, 1), scenario);
  model::check(model::seeded(2000), scenario);
}

TEST(ScalableModel, RandomScripts) { check_random_scripts<ScalableSubject>(3000); }

}  // namespace
}  // namespace bufmap::test
