// A process dies at each of its steps in the proc array. Either it is recovered in full, or
// everyone who needs its lock is told. Nobody sleeps for ever.
#include <optional>
#include <set>

#include "clients/structures.hpp"
#include "clients/timeline.hpp"
#include "procarray/shared.hpp"
#include "support/old_ids.hpp"

namespace bufmap::test {
namespace {

Status run_transaction(ProcArray::Client& client) {
  Snapshot snapshot;
  Status status = client.begin();
  status = status == Status::ok ? client.take_snapshot(snapshot) : status;
  status = status == Status::ok ? client.assign_xid().status() : status;
  status = status == Status::ok ? client.begin_sub() : status;
  status = status == Status::ok ? client.assign_xid().status() : status;
  status = status == Status::ok ? client.abort_sub() : status;
  return status == Status::ok ? client.commit() : status;
}

void join_and_commit(const ProcArray& array) {
  ProcArray::Client client = *array.join();
  EXPECT_EQ(run_transaction(client), Status::ok);
}

void expect_both_outcomes(const std::function<void(const ProcArray&)>& victim, bool recover_first) {
  std::set<Status> outcomes;
  for (unsigned step = 0; !testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(step);
    Placed<ProcArray> array({.max_clients = 3});
    const Timeline time;
    ProcArray::Client survivor = *array->join();
    Resident([&] { return *any_client(array->join()); }).kill();  // Work for a recoverer.
    Child child([&] {
      const Timeline timeline(step, [] { raise(SIGKILL); });
      victim(*array);
    });
    if (!WIFSIGNALED(child.wait())) {
      break;
    }
    if (recover_first) {
      array->recover();
    }
    const Status verdict = array->check();
    const Status outcome = run_transaction(survivor);
    outcomes.insert(outcome);
    EXPECT_EQ(array->check(), outcome);
    EXPECT_TRUE(!recover_first || verdict == outcome) << "recovery missed a held lock";
    array->recover();
    EXPECT_EQ(array->join().status(), outcome);
    if (outcome == Status::ok) {
      EXPECT_EQ(array->oldest_xmin(), array->next_xid());
    } else {
      EXPECT_LE(array->oldest_xid_in_use(), array->oldest_xmin());
    }
  }
  EXPECT_EQ(outcomes, (std::set{Status::ok, Status::client_died}));
}

TEST(ProcArrayDeaths, OfABackend) {
  expect_both_outcomes(join_and_commit, false);
  expect_both_outcomes(join_and_commit, true);
}

TEST(ProcArrayDeaths, OfARecoverer) {
  expect_both_outcomes([](const ProcArray& array) { array.recover(); }, false);
  expect_both_outcomes([](const ProcArray& array) { array.recover(); }, true);
}

TEST(ProcArrayDeaths, OfOneWhoComputesTheHorizon) {
  expect_both_outcomes([](const ProcArray& array) { array.oldest_xmin(); }, false);
  expect_both_outcomes([](const ProcArray& array) { array.oldest_xmin(); }, true);
}

detail::ProcArrayHeader& header_of(const Placed<ProcArray>& array) {
  return *reinterpret_cast<detail::ProcArrayHeader*>(array.memory().data());
}

// Commits through a group, and raises `signal` at that `step` of joining or leading it. To that end
// it holds the lock until the commit's own try has failed.
Status commit_in_group(ProcArray::Client& client, LWLock& lock, unsigned step = ~0U,
                       int signal = 0) BUFMAP_NO_ANALYSIS {
  constexpr unsigned kStepsToTry = 3;
  const bool held = lock.try_lock();
  std::optional<Timeline> in_group;
  const Timeline before(kStepsToTry, [&]() BUFMAP_NO_ANALYSIS {
    if (held) {
      lock.unlock();
    }
    in_group.emplace(step, [signal] { raise(signal); });
  });
  const Status status = client.commit();
  in_group.reset();
  return status;
}

// A process that commits through a group. The constructor returns once it has stopped or ended.
class Committer : public Child {
 public:
  Committer(Placed<ProcArray>& array, unsigned step, int signal)
      : Child([&] {
          ProcArray::Client client = *array->join();
          EXPECT_TRUE(client.begin() == Status::ok && client.assign_xid());
          const Status status = commit_in_group(client, header_of(array).lock, step, signal);
          EXPECT_TRUE(status == Status::ok || status == array->check());
        }) {
    siginfo_t info{};
    waitid(P_PID, static_cast<id_t>(pid()), &info, WSTOPPED | WEXITED | WNOWAIT);
    interrupted = info.si_code != CLD_EXITED;
  }

  bool interrupted;
};

// The victim leads its group, or is a member that takes over from a stopped leader. Only one that
// holds the lock may be in a survivor's way.
void interrupt_a_group(int signal, bool behind_a_leader, bool recover_first) BUFMAP_NO_ANALYSIS {
  constexpr unsigned kStepsToJoin = 2;
  std::set<bool> held_the_lock;
  for (unsigned step = 0; !testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(step);
    Placed<ProcArray> array({.max_clients = 3});
    LWLock& lock = header_of(array).lock;
    ProcArray::Client survivor = *array->join();
    ASSERT_TRUE(survivor.begin() == Status::ok && survivor.assign_xid());
    std::optional<Committer> leader;
    if (behind_a_leader) {
      leader.emplace(array, kStepsToJoin, SIGSTOP);
      ASSERT_NE(header_of(array).open_group.load(detail::relaxed), 0U);
    }
    Committer victim(array, step, signal);
    if (!victim.interrupted) {
      break;
    }
    const bool held = !lock.try_lock();
    held_the_lock.insert(held);
    if (!held) {
      lock.unlock();
    } else if (signal == SIGSTOP) {
      victim.resume();
      EXPECT_TRUE(victim.succeeded());
    }

    const Timeline time;
    if (recover_first) {
      array->recover();
    }
    const Status outcome = held && signal == SIGKILL ? Status::client_died : Status::ok;
    EXPECT_EQ(commit_in_group(survivor, lock), outcome);
    EXPECT_EQ(survivor.begin(), outcome);
    if (signal == SIGSTOP && !held) {
      victim.resume();
      EXPECT_TRUE(victim.succeeded());
    }
    if (leader) {
      leader->resume();
      EXPECT_TRUE(leader->succeeded());
    }
    array->recover();
    EXPECT_EQ(array->check(), outcome);
    EXPECT_TRUE(outcome != Status::ok || array->oldest_xmin() == array->next_xid());
  }
  EXPECT_EQ(held_the_lock.size(), 2U);
}

TEST(ProcArrayGroups, OutliveAKilledLeaderOrMember) {
  for (const bool behind_a_leader : {false, true}) {
    interrupt_a_group(SIGKILL, behind_a_leader, /*recover_first=*/false);
    interrupt_a_group(SIGKILL, behind_a_leader, /*recover_first=*/true);
  }
}

TEST(ProcArrayGroups, GoOnWithoutAStoppedLeaderOrMember) {
  for (const bool behind_a_leader : {false, true}) {
    interrupt_a_group(SIGSTOP, behind_a_leader, /*recover_first=*/false);
  }
}

// A process of release 0.1 would take a mark for a part of an xmin.
TEST(ProcArrayUpgrade, WaitsUntilTheFirstReleaseHasLeft) {
  Placed<ProcArray> array({.max_clients = 2});
  detail::ProcArrayHeader& header = header_of(array);
  header.stamp.seal(detail::ProcArrayHeader::kFirstFormat);
  Resident old([] { return nullptr; });
  const auto id = id_in_0_1(old.pid(), detail::procfs::process(old.pid())->start_ticks);
  ASSERT_TRUE(detail::SharedProcArray(header).clients().owner(0).try_claim(id));

  EXPECT_EQ(array->join().status(), Status::layout_version);
  old.kill();
  EXPECT_EQ(array->join().status(), Status::ok);
  EXPECT_EQ(header.stamp.check(detail::ProcArrayHeader::kFormat), Status::ok);
}

}  // namespace
}  // namespace bufmap::test
