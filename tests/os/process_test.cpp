// Identity and liveness within one pid namespace. tests/clients has containers and reboots.
#include <bufmap/detail/os/origin.hpp>
#include <bufmap/process.hpp>

#include <grp.h>
#include <gtest/gtest.h>
#include <sys/syscall.h>

#include <atomic>
#include <numeric>
#include <vector>

#include "os/process/identity.hpp"
#include "os/procfs.hpp"
#include "support/clients.hpp"
#include "support/old_ids.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::detail {
namespace {

// A child that gives its id and then waits to be killed.
class ProcessLiveness : public testing::Test {
 protected:
  void SetUp() override {
    while (*id == ProcessId::none) {
      os::yield();
    }
  }
  static Liveness judge(ProcessId process) { return liveness(process, nullptr); }
  // The child's id with other bits, as identity.hpp numbers them.
  ProcessId flipped(int bit) const {
    return ProcessId{static_cast<std::uint64_t>(id->load()) ^ std::uint64_t{1} << bit};
  }

  test::Shared<std::atomic<ProcessId>> id;
  test::Child child{[this] {
    *id = os::current_process(nullptr);
    ::pause();
  }};
};

TEST_F(ProcessLiveness, ARunningOrStoppedProcessIsAliveUntilItIsKilled) {
  EXPECT_NE(*id, os::current_process(nullptr));
  EXPECT_EQ(judge(*id), Liveness::alive);
  child.stop();
  EXPECT_EQ(judge(*id), Liveness::alive);
  child.kill();
  errno = EDOM;
  EXPECT_EQ(judge(*id), Liveness::dead);
  EXPECT_EQ(errno, EDOM);
}

TEST_F(ProcessLiveness, AZombieIsDead) {
  kill(child.pid(), SIGKILL);
  siginfo_t info{};
  ASSERT_EQ(waitid(P_PID, static_cast<id_t>(child.pid()), &info, WEXITED | WNOWAIT), 0);
  EXPECT_EQ(judge(*id), Liveness::dead);
}

TEST_F(ProcessLiveness, TheSamePidWithAnotherBirthIsDead) {
  for (int bit = 51; bit < 63; ++bit) {
    EXPECT_EQ(judge(flipped(bit)), Liveness::dead) << bit;
  }
}

TEST_F(ProcessLiveness, TheIdsOfEarlierReleasesAreStillJudged) {
  const std::uint64_t ticks = procfs::process(child.pid())->start_ticks, boot = *procfs::boot();
  EXPECT_EQ(judge(test::id_in_0_1(child.pid(), ticks)), Liveness::alive);
  EXPECT_EQ(judge(test::id_in_0_1(child.pid(), ticks + (1 << 20))), Liveness::dead);
  EXPECT_EQ(judge(test::id_in_0_2(child.pid(), ticks + boot)), Liveness::alive);
  EXPECT_EQ(judge(test::id_in_0_2(child.pid(), ticks + boot + 1)), Liveness::dead);
}

TEST_F(ProcessLiveness, AnotherNamespaceIsUnknownUntilTheSupervisorDeclares) {
  const ProcessId foreign = flipped(30);
  child.kill();
  EXPECT_EQ(judge(foreign), Liveness::unknown);
  EXPECT_EQ(declare_dead(static_cast<std::uint64_t>(foreign)), Status::ok);
  EXPECT_EQ(judge(foreign), Liveness::dead);
}

TEST_F(ProcessLiveness, NoDeclarationOutranksTheKernel) {
  EXPECT_EQ(declare_dead(static_cast<std::uint64_t>(id->load())), Status::ok);
  EXPECT_EQ(judge(*id), Liveness::alive);
}

// Each worker is process 1 of a namespace whose number is reused, and they start in one tick.
TEST(ProcessIdentity, ASmallPidIsSaltedAndNoOtherIs) {
  constexpr ino_t kNamespace = 0xF0000123;
  for (const pid_t pid : {1, 1023, 1024, 4194303}) {
    const Identity one(pid, kNamespace, 77, 1), other(pid, kNamespace, 77, ~std::uint64_t{0});
    EXPECT_EQ(one.name() != other.name(), pid < 1024);
    EXPECT_EQ(other.pid(), pid);
    EXPECT_EQ(other.pid_namespace(), 0x223U);
    EXPECT_EQ(other.birth(), 77U);
  }
}

TEST(Supervision, ChildrenReadNothingAndWaitToBeDeclaredDead) {
  test::Child supervisor([] {
    supervise_children();
    EXPECT_NE(Identity(ProcessId{process_id()}).pid_namespace(), 0U);
    const test::Shared<std::atomic<ProcessId>> id;
    EXPECT_TRUE(test::Child([&] {
                  file_calls.openat = [](int, const char*, int, mode_t) -> int { _exit(1); };
                  *id = os::current_process(nullptr);
                  EXPECT_TRUE(procfs::boot());  // A pool's attach asks.
                }).succeeded());
    EXPECT_EQ(liveness(*id, nullptr), Liveness::unknown);
    EXPECT_EQ(declare_dead(static_cast<std::uint64_t>(id->load())), Status::ok);
    EXPECT_EQ(liveness(*id, nullptr), Liveness::dead);
  });
  EXPECT_TRUE(supervisor.succeeded());
}

TEST(DeclareDead, RefusesWhatIsNoOtherProcess) {
  for (const std::uint64_t id : {std::uint64_t{0}, std::uint64_t{1234}, process_id(), UINT64_MAX}) {
    EXPECT_EQ(bufmap_declare_dead(id), BUFMAP_E_BAD_PROCESS) << id;
  }
}

TEST(ProcessIdentity, ALongStatusFileHidesNothing) {
  if (geteuid() != 0) {
    GTEST_SKIP() << "only root can join groups";
  }
  test::Child child([] {
    std::vector<gid_t> groups(2000);
    std::iota(groups.begin(), groups.end(), 1'000'000);
    ASSERT_EQ(setgroups(groups.size(), groups.data()), 0);
    EXPECT_TRUE(procfs::has_our_pids());
  });
  EXPECT_TRUE(child.succeeded());
}

TEST(Origin, IsInheritedInEveryDescendantAndNowhereElse) {
  const Origin parents;
  test::Child child([&] {
    EXPECT_TRUE(parents.is_inherited());
    const Origin childs;
    EXPECT_TRUE(parents.is_inherited());
    EXPECT_TRUE(test::Child([&] {
                  EXPECT_FALSE(Origin().is_inherited());
                  EXPECT_TRUE(parents.is_inherited() && childs.is_inherited());
                }).succeeded());
    EXPECT_FALSE(childs.is_inherited());
  });
  EXPECT_TRUE(child.succeeded());
  EXPECT_FALSE(parents.is_inherited());
}

TEST(Origin, NoticesAForkThatRunsNoHandlers) {
#ifdef BUFMAP_EMULATED
  GTEST_SKIP() << "qemu-user ignores MADV_WIPEONFORK";
#endif
  const Origin parents;
  const auto child = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
  if (child == 0) {
    syscall(SYS_exit, parents.is_inherited() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace bufmap::detail
