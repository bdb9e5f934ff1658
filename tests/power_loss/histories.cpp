#include "power_loss/histories.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "harness/temp_directory.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"
#include "support/scale.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

using Call = TestFileSystem::Call;

constexpr unsigned kStepsToCut = 120, kStepsToFail = 40, kStepsAfterFault = 4;

struct PowerCut {
  DiskImage image;
  Promises promises;
};

// Nothing is really synced, so memory serves best.
class HistoryDirectory {
 public:
  const std::string& path() const { return path_; }
  void clear() const { std::filesystem::remove_all(path_); }

 private:
  bench::TempDirectory parent_{std::filesystem::canonical("/dev/shm")};
  std::string path_ = parent_ / "data";
};

constexpr Segment::Config kRoomForOne{32 << 10, 1};

struct FreshSegment {
  SharedMemory memory{*Segment::bytes(kRoomForOne)};
  Segment segment = *Segment::create(memory.span(), kRoomForOne);
};

Dice roll(std::mt19937& random) {
  const auto next = [&] { return static_cast<unsigned>(random() >> 8); };
  return {next(), next(), next(), next(), next()};
}

Status open_and(Workload& workload, const std::function<Status()>& work) {
  const Status status = workload.open();
  return status == Status::ok ? work() : status;
}

void run_steps(Workload& workload, std::mt19937& random, unsigned steps) {
  for (; steps > 0; --steps) {
    const Dice dice = roll(random);
    ASSERT_EQ(open_and(workload, [&] { return workload.step(dice); }), Status::ok);
  }
}

void expect_every_change(Workload& workload, const Promises& promises) {
  for (const PageName name : promises.pages()) {
    if (PageImage page{}; promises.current(name) != kAbsent) {
      ASSERT_EQ(workload.read(name, page), Status::ok);
      ASSERT_EQ(version_in(page), promises.current(name));
    }
  }
}

// Starts the structure again on what the disk holds, and reads every page through it.
void check_restart(MakeWorkload make, const std::string& path, const PowerCut& cut) {
  cut.image.restore(path);
  Promises unused;
  FreshSegment fresh;
  const std::unique_ptr<Workload> workload = make(fresh.segment, path, unused);
  ASSERT_EQ(workload->open(), Status::ok);
  for (const PageName name : cut.promises.pages()) {
    PageImage page{};
    const Status status = workload->read(name, page);
    const bool absent = status == Status::no_such_page || status == Status::short_read;
    ASSERT_TRUE(absent || status == Status::ok) << message(status);
    for (std::size_t at = 0; at < page.size(); at += kSectorBytes) {
      const Version found = absent ? kAbsent : version_in({&page[at], kSectorBytes});
      const bool hole = found == kZeros && workload->has_holes();
      ASSERT_TRUE(cut.promises.allows(name, found) || (hole && cut.promises.allows(name, kAbsent)))
          << "file " << name.file << ", block " << name.block << ", byte " << at << " has version "
          << found << ", and the last is " << cut.promises.current(name);
    }
  }
}

struct Outcome {
  bool reached = false;  // False if the history has fewer calls.
  bool reported = false;
  std::optional<PowerCut> cut;
};

Outcome run_with_fault(MakeWorkload make, const std::string& path, unsigned seed, unsigned victim,
                       int fault) {
  Outcome outcome;
  unsigned calls = 0;
  const TestFileSystem disk(path, [&](Call kind) {
    const bool counts = fault == TestFileSystem::kShortTransfer  ? kind == Call::transfer
                        : fault == TestFileSystem::kKilledSyncer ? kind == Call::sync
                                                                 : true;
    const bool strikes = counts && calls++ == victim;
    outcome.reached |= strikes;
    return strikes ? fault : TestFileSystem::kNoFault;
  });
  Promises promises;
  FreshSegment fresh;
  const std::unique_ptr<Workload> workload = make(fresh.segment, path, promises);

  // A failed write-back may fail one sync of each file. Any other fault fails one attempt.
  unsigned excuses = fault <= TestFileSystem::kFailedWriteBack ? 8 : fault == EINTR ? 0 : 1;
  const auto persist = [&](const std::function<Status()>& work) {
    for (Status status = Status::ok; (status = open_and(*workload, work)) != Status::ok;) {
      outcome.reported = true;
      if (status == Status::writes_lost || !outcome.reached || excuses-- == 0) {
        EXPECT_TRUE(status == Status::writes_lost && disk.has_failed_a_sync()) << message(status);
        return false;
      }
    }
    return true;
  };

  std::mt19937 random(seed);
  bool going = true;
  for (unsigned step = 0, after = 0; going && step < kStepsToFail && after < kStepsAfterFault;
       ++step, after += outcome.reached ? 1 : 0) {
    const Dice dice = roll(random);
    going = persist([&] { return workload->step(dice); });
  }
  if (going) {
    persist([&] { return workload->flush(); });
  }
  random.seed(victim);
  outcome.cut = {disk.cut_power(random, victim % 2 * 0.5), promises};
  return outcome;
}

}  // namespace

void cut_power_at_every_call(MakeWorkload make, unsigned histories) {
  const HistoryDirectory directory;
  std::size_t total = 0;
  for (unsigned seed = 1; seed <= histories; ++seed) {
    std::vector<PowerCut> cuts;
    directory.clear();
    {
      Promises promises;
      std::mt19937 random(seed), chance(~seed);
      const TestFileSystem disk(directory.path(), [&](Call) {
        constexpr double kLuck[] = {0, 0.5, 0.2, 0.9};
        cuts.push_back({disk.cut_power(chance, kLuck[cuts.size() % std::size(kLuck)]), promises});
        return TestFileSystem::kNoFault;
      });
      FreshSegment fresh;
      const std::unique_ptr<Workload> workload = make(fresh.segment, directory.path(), promises);
      for (unsigned step = 0; step < kStepsToCut; ++step) {
        const Dice dice = roll(random);
        ASSERT_EQ(open_and(*workload, [&] { return workload->step(dice); }), Status::ok)
            << "seed " << seed << ", step " << step;
      }
      ASSERT_EQ(open_and(*workload, [&] { return workload->flush(); }), Status::ok);
      cuts.push_back({disk.cut_power(chance, 0), promises});
    }
    for (std::size_t call = 0; call < cuts.size(); call += kSlowBuild ? 5 : 1, ++total) {
      ASSERT_NO_FATAL_FAILURE(check_restart(make, directory.path(), cuts[call]))
          << "seed " << seed << ", power cut before call " << call;
    }
  }
  EXPECT_GT(total, histories * 20);
  testing::Test::RecordProperty("power_cuts", static_cast<int>(total));
}

void fail_every_call(MakeWorkload make, unsigned histories, int fault) {
  const HistoryDirectory directory;
  int runs = 0, reported = 0;
  for (unsigned seed = 1; seed <= histories; ++seed) {
    for (unsigned victim = 0;; victim += kSlowBuild ? 7 : 1, ++runs) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", fault in call " << victim);
      directory.clear();
      const Outcome outcome = run_with_fault(make, directory.path(), seed, victim, fault);
      ASSERT_TRUE(outcome.cut && !testing::Test::HasFailure());
      ASSERT_NO_FATAL_FAILURE(check_restart(make, directory.path(), *outcome.cut));
      reported += outcome.reported ? 1 : 0;
      if (!outcome.reached) {
        break;
      }
    }
  }
  EXPECT_GT(runs, 0);
  EXPECT_TRUE(reported > 0 || fault == EINTR || fault < 0);
  testing::Test::RecordProperty("failed_calls", runs);
}

void restore_every_backup(MakeWorkload make) {
  const HistoryDirectory directory;
  const std::string backup = directory.path() + ".backup";
  unsigned stale = 0;
  for (unsigned before = 1; before <= kStepsToFail; ++before) {
    SCOPED_TRACE(testing::Message() << "a backup after step " << before);
    directory.clear();
    Promises promises;
    FreshSegment fresh;
    const std::unique_ptr<Workload> workload = make(fresh.segment, directory.path(), promises);
    std::mt19937 random(before);
    ASSERT_NO_FATAL_FAILURE(run_steps(*workload, random, before));
    std::filesystem::copy(directory.path(), backup);
    ASSERT_NO_FATAL_FAILURE(run_steps(*workload, random, before % 5));
    workload->close();
    directory.clear();
    std::filesystem::rename(backup, directory.path());
    if (const Status status = workload->open(); status == Status::ok) {
      ASSERT_NO_FATAL_FAILURE(expect_every_change(*workload, promises));
    } else {
      ASSERT_EQ(status, Status::stale);
      ++stale;
    }
  }
  EXPECT_TRUE(stale > 0 && stale < kStepsToFail) << stale;
}

void reboot_after_every_step(MakeWorkload make) {
  const HistoryDirectory directory;
  const std::string file = directory.path() + ".segment";
  const SegmentName name = SegmentName::file(file.c_str());
  static std::string boot_id;
  boot_id = directory.path() + ".boot";
  std::ofstream(boot_id) << "b007\n";
  for (unsigned steps = 1; steps <= kStepsToFail; ++steps) {
    SCOPED_TRACE(testing::Message() << "a boot after step " << steps);
    directory.clear();
    std::filesystem::remove(file);
    Promises promises;
    std::mt19937 random(steps);
    std::optional<TestFileSystem> disk;
    disk.emplace(directory.path(), [](Call) { return TestFileSystem::kNoFault; });
    {
      Segment segment = *Segment::create(name, kRoomForOne);
      ASSERT_NO_FATAL_FAILURE(run_steps(*make(segment, directory.path(), promises), random, steps));
    }
    const DiskImage image = disk->cut_power(random, 0);
    disk.reset();
    image.restore(directory.path());

    const FileFaults restorer;
    detail::file_calls.openat = [](int at, const char* path, int flags, mode_t mode) {
      const bool is_boot = std::string_view(path).ends_with("/random/boot_id");
      return openat(at, is_boot ? boot_id.c_str() : path, flags, mode);
    };
    Segment segment = *Segment::open(name);
    const std::unique_ptr<Workload> workload = make(segment, directory.path(), promises);
    ASSERT_EQ(workload->open(), Status::ok);
    ASSERT_NO_FATAL_FAILURE(expect_every_change(*workload, promises));
  }
}

std::string name_of_fault(int fault) {
  const std::map<int, std::string> names{{EIO, "EIO"},
                                         {ENOSPC, "ENOSPC"},
                                         {EMFILE, "EMFILE"},
                                         {EINTR, "EINTR"},
                                         {TestFileSystem::kShortTransfer, "ShortTransfer"},
                                         {TestFileSystem::kFailedWriteBack, "FailedWriteBack"},
                                         {TestFileSystem::kKilledSyncer, "KilledSyncer"}};
  return names.at(fault);
}

}  // namespace bufmap::test
