// A client holds a structure's only slot, so another can attach exactly when it is taken for dead.
#include <bufmap/process.hpp>

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string_view>
#include <thread>

#include "clients/structures.hpp"
#include "harness/temp_directory.hpp"
#include "os/procfs.hpp"
#include "support/await.hpp"

namespace bufmap::test {
namespace {

constexpr int kNewTime = 0x80;  // CLONE_NEWTIME, which older C libraries lack.

bool write_file(const std::string& path, const std::string& text) {
  return static_cast<bool>(std::ofstream(path) << text << std::flush);
}

bool make_mounts_private() {
  return unshare(CLONE_NEWNS) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

// Runs `body` as process 1 of a new pid namespace, whose other processes end with it.
bool in_container(const std::function<void()>& body, bool own_proc = true) {
  return Child([&] {
           ASSERT_TRUE(make_mounts_private() && unshare(CLONE_NEWPID) == 0);
           EXPECT_TRUE(Child([&] {
                         ASSERT_TRUE(!own_proc || mount("proc", "/proc", "proc", 0, nullptr) == 0);
                         body();
                       }).succeeded());
         })
      .succeeded();
}

bool enter_time_namespace() {
  return unshare(kNewTime) == 0 && write_file("/proc/self/timens_offsets", "boottime 5000 0") &&
         setns(open("/proc/self/ns/time_for_children", O_RDONLY), kNewTime) == 0;
}

class Containers : public testing::TestWithParam<Structure> {
 protected:
  void SetUp() override {
    const auto probe = [] { _exit(make_mounts_private() && unshare(CLONE_NEWPID) == 0 ? 0 : 1); };
    if (!Child(probe).succeeded()) {
      GTEST_SKIP() << "this process may not make namespaces";
    }
  }

  static AnyClient hold(Segment& segment) { return *GetParam().attach(segment, 1); }
  static Status attach(Segment& segment) { return GetParam().attach(segment, 1).status(); }

  // Runs `meanwhile` while a client in a container of its own holds the slot. Then the whole
  // container ends, and the client with it. Returns that client's process_id().
  static std::uint64_t beside_a_container(Segment& segment,
                                          const std::function<void()>& meanwhile) {
    const Shared<std::atomic<std::uint64_t>> id;
    const Shared<std::atomic<bool>> ending;
    Child runtime([&] {
      EXPECT_TRUE(in_container([&] {
        const Resident client([&] {
          AnyClient held = hold(segment);
          *id = process_id();
          return held;
        });
        await([&] { return ending->load(); });
        _exit(0);
      }));
    });
    await([&] { return *id != 0; });
    meanwhile();
    *ending = true;
    EXPECT_TRUE(runtime.succeeded());
    return *id;
  }

  static constexpr Segment::Config kRoom{.capacity = 1 << 18};

  bench::TempDirectory directory_;
  std::string path_ = std::string(directory_.c_str()) + "/segment";
  Segment named_ = *Segment::create(SegmentName::file(path_.c_str()), kRoom);
  Segment anonymous_ = *Segment::anonymous(kRoom);
};

TEST_P(Containers, AClientLivesAsLongAsItsContainer) {
  beside_a_container(named_, [&] { EXPECT_EQ(attach(named_), Status::too_many_clients); });
  EXPECT_EQ(attach(named_), Status::ok);
}

TEST_P(Containers, ASiblingJudgesAsTheHostDoes) {
  beside_a_container(named_, [&] {
    EXPECT_TRUE(in_container([&] { EXPECT_EQ(attach(named_), Status::too_many_clients); }));
  });
  EXPECT_TRUE(in_container([&] { EXPECT_EQ(attach(named_), Status::ok); }));
}

TEST_P(Containers, AContainerJudgesAClientOnTheHost) {
  Resident client([&] { return hold(named_); });
  EXPECT_TRUE(in_container([&] { EXPECT_EQ(attach(named_), Status::too_many_clients); }));
  client.kill();
  EXPECT_TRUE(in_container([&] { EXPECT_EQ(attach(named_), Status::ok); }));
}

TEST_P(Containers, WithNoFileTheSupervisorDecides) {
  const std::uint64_t id = beside_a_container(anonymous_, [] {});
  EXPECT_TRUE(Child([&] {  // A declaration lasts as long as the process that made it.
                EXPECT_EQ(attach(anonymous_), Status::too_many_clients);
                EXPECT_EQ(declare_dead(id), Status::ok);
                EXPECT_EQ(attach(anonymous_), Status::ok);
              })
                  .succeeded());
}

// Each is process 1, and soon of a namespace whose number an earlier one had.
TEST_P(Containers, NoWorkerHasTheIdOfAnEarlierOne) {
  const Shared<std::atomic<std::uint64_t>> id;
  std::set<std::uint64_t> ids;
  for (int worker = 0; worker < 8; ++worker) {
    EXPECT_TRUE(in_container([&] { *id = process_id(); }, /*own_proc=*/false));
    EXPECT_TRUE(ids.insert(*id).second);
    EXPECT_NE(*id >> 43 & 0xFF, 0U) << "it does not know when it started";
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Start times count in ticks.
  }
}

TEST_P(Containers, WithAForeignProcALiveNeighbourIsNeverDead) {
  const auto neighbours = [&] {
    Resident client([&] { return hold(anonymous_); });
    EXPECT_EQ(attach(anonymous_), Status::too_many_clients);
    client.kill();
    EXPECT_EQ(attach(anonymous_), Status::ok);
  };
  EXPECT_TRUE(in_container(neighbours, /*own_proc=*/false));
}

// Attaches from a second thread, before or after the main one has ended, and stays.
void hold_without_main_thread(const std::function<AnyClient()>& hold, bool attaches_first,
                              std::atomic<bool>& ready) {
  std::thread([hold, client = attaches_first ? hold() : nullptr, &ready]() mutable {
    await([] { return detail::procfs::number("/proc/self/statm") == 0U; });
    client = client ? client : hold();
    for (ready = true;;) {
      pause();
    }
  }).detach();
  syscall(SYS_exit, 0);
}

TEST_P(Containers, AProcessLivesAsLongAsAnyOfItsThreads) {
  for (const bool attaches_first : {false, true}) {
    const Shared<std::atomic<bool>> ready;
    const auto beside_it = [&](Segment& segment) {
      *ready = false;
      Child client(
          [&] { hold_without_main_thread([&] { return hold(segment); }, attaches_first, *ready); });
      await([&] { return ready->load(); });
      EXPECT_EQ(attach(segment), Status::too_many_clients);
    };
    beside_it(anonymous_);
    EXPECT_EQ(attach(anonymous_), Status::ok);
    EXPECT_TRUE(in_container([&] { beside_it(named_); }));
    EXPECT_EQ(attach(named_), Status::ok);
  }
}

// Without a file lock, one exec in 4,096 goes unseen. So it has two tries.
TEST_P(Containers, AnExecEndsItsClients) {
  const auto attach_after_exec = [](Segment& segment) {
    Child client([&] {
      const AnyClient held = hold(segment);
      execl("/bin/sh", "sh", "-c", "kill -STOP $$", nullptr);
    });
    siginfo_t info{};
    waitid(P_PID, static_cast<id_t>(client.pid()), &info, WSTOPPED | WEXITED | WNOWAIT);
    EXPECT_EQ(info.si_code, CLD_STOPPED);
    return attach(segment);
  };
  EXPECT_EQ(attach_after_exec(named_), Status::ok);
  EXPECT_TRUE(attach_after_exec(anonymous_) == Status::ok ||
              attach_after_exec(anonymous_) == Status::ok);
}

// /proc hides its stack, which must not look like an exec.
TEST_P(Containers, AnotherUsersClientIsAlive) {
  const Resident client([&] { return hold(anonymous_); });
  EXPECT_TRUE(Child([&] {
                ASSERT_EQ(setuid(65534), 0);
                EXPECT_EQ(attach(anonymous_), Status::too_many_clients);
              }).succeeded());
}

// In anonymous memory no file lock helps, so the start times alone must agree.
TEST_P(Containers, TimeNamespacesChangeNoVerdict) {
  if (!Child([] { _exit(enter_time_namespace() ? 0 : 1); }).succeeded()) {
    GTEST_SKIP() << "the kernel has no time namespaces, or a sanitizer's thread forbids the move";
  }
  EXPECT_TRUE(in_container([&] {
    std::optional<Resident> client;
    client.emplace([&] { return hold(anonymous_); });
    EXPECT_TRUE(Child([&] {
                  static_cast<void>(process_id());
                  EXPECT_TRUE(enter_time_namespace());
                  EXPECT_EQ(attach(anonymous_), Status::too_many_clients);
                }).succeeded());

    client.emplace([&] {
      EXPECT_TRUE(enter_time_namespace());
      return hold(anonymous_);
    });
    EXPECT_EQ(attach(anonymous_), Status::too_many_clients);

    const pid_t reused = client->pid();
    client.reset();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Start times count in ticks.
    ASSERT_TRUE(write_file("/proc/sys/kernel/ns_last_pid", std::to_string(reused - 1)));
    const Resident stranger([] { return nullptr; });
    ASSERT_EQ(stranger.pid(), reused);
    EXPECT_EQ(attach(anonymous_), Status::ok);
  }));
}

// The client sees another boot id, as in some containers, and its lock shows that it lives. A copy
// of the file has no lock, so there it is a process of an earlier boot whose pid is in use again.
TEST_P(Containers, AClientOfAnotherBootIsDeadUnlessItHoldsItsLock) {
  const std::string boot_id = path_ + ".boot", copy = path_ + ".copy";
  ASSERT_TRUE(write_file(boot_id, "00c0ffee-0000-4000-8000-000000000000\n"));
  const Resident client([&] {
    EXPECT_TRUE(make_mounts_private());
    EXPECT_EQ(mount(boot_id.c_str(), "/proc/sys/kernel/random/boot_id", nullptr, MS_BIND, nullptr),
              0);
    return hold(named_);
  });
  EXPECT_EQ(attach(named_), Status::too_many_clients);

  std::filesystem::copy_file(path_, copy);
  Segment rebooted = *Segment::open(SegmentName::file(copy.c_str()));
  // A pool's pages may be older than its files by then.
  const bool is_cache = GetParam().name == std::string_view("pool");
  EXPECT_EQ(attach(rebooted), is_cache ? Status::stale : Status::ok);
}

INSTANTIATE_TEST_SUITE_P(Clients, Containers, testing::ValuesIn(kStructures),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace bufmap::test
