// A reader of the scalable lock dies at each of its steps, and the lock stays whole.
#include <chrono>
#include <functional>

#include "clients/structures.hpp"
#include "clients/timeline.hpp"
#include "support/old_ids.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;
using LockClient = ScalableLWLock::Client;

enum class Finds { bias, no_bias, writer };

// `survive` tries to take the lock exclusively, first beside a live reader and then alone.
void kill_a_reader(const std::function<bool(const ScalableLWLock&, LockClient&)>& survive)
    BUFMAP_NO_ANALYSIS {
  for (const Finds finds : {Finds::bias, Finds::no_bias, Finds::writer}) {
    for (unsigned step = 0; !testing::Test::HasFailure(); ++step) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(finds) << ", step " << step);
      Placed<ScalableLWLock> lock({4});
      LockClient writer = *lock->attach(), reader = *lock->attach();
      static_cast<void>(lock->attach());  // With a third line, the bias stays off for a while.
      if (finds != Finds::bias) {
        writer.lock();
      }
      if (finds == Finds::no_bias) {
        writer.unlock();
      }
      Child victim([&]() BUFMAP_NO_ANALYSIS {
        const Timeline timeline(step, [] { raise(SIGKILL); });
        LockClient client = *lock->attach();
        finds == Finds::writer ? void(client.try_lock_shared_for(500ms)) : client.lock_shared();
      });
      if (!WIFSIGNALED(victim.wait())) {
        EXPECT_GT(step, 5U);
        break;
      }
      writer.release();
      const Timeline time;
      reader.lock_shared();
      EXPECT_FALSE(survive(*lock, writer)) << "a live reader was taken for dead";
      reader.unlock_shared();
      ASSERT_TRUE(survive(*lock, writer));
      writer.unlock();
      EXPECT_TRUE(writer.try_lock());
    }
  }
}

TEST(ScalableLockDeaths, AWriterGetsPastADeadReaderByItself) {
  kill_a_reader([](const ScalableLWLock&, LockClient& writer) { return writer.try_lock_for(2s); });
}

TEST(ScalableLockDeaths, AfterRecoveryATryIsEnough) {
  kill_a_reader([](const ScalableLWLock& lock, LockClient& writer) {
    lock.recover();
    return writer.try_lock();
  });
}

// An earlier release's reader does not record its visits.
TEST(ScalableLockUpgrade, WaitsUntilEarlierReleasesHaveLeft) {
  Placed<ScalableLWLock> lock({2});
  std::byte* const version = lock.memory().data() + 8;
  *version = std::byte{1};
  Resident old([] { return nullptr; });
  const std::uint64_t ticks = detail::procfs::process(old.pid())->start_ticks;
  auto& line = *reinterpret_cast<detail::ReaderLine*>(&lock.memory()[3 * detail::kLineBytes]);
  ASSERT_TRUE(line.owner.try_claim(id_in_0_2(old.pid(), ticks + *detail::procfs::boot())));

  EXPECT_EQ(ScalableLWLock::open(lock.memory())->attach().status(), Status::layout_version);
  old.kill();
  EXPECT_EQ(lock->attach().status(), Status::ok);
  EXPECT_EQ(*version, std::byte{2});
}

}  // namespace
}  // namespace bufmap::test
