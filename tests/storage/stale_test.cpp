// A pool in a segment's file, across crashes, boots and copies.
#include <bufmap/segment.hpp>

#include <sys/file.h>

#include <csignal>
#include <fstream>

#include "memory/segment_use.hpp"
#include "storage/fixture.hpp"

namespace bufmap::test {
namespace {

class Restarts : public StorageTest {
 protected:
  Restarts() {
    EXPECT_EQ(files.put(page_at(1), 'a'), Status::ok);
    boot_id = home / "boot_id";
    reboot();
    detail::file_calls.openat = [](int at, const char* name, int flags, mode_t mode) {
      const bool is_boot = std::string_view(name).ends_with("/random/boot_id");
      return openat(at, is_boot ? boot_id.c_str() : name, flags, mode);
    };
  }

  void reboot() { std::ofstream(boot_id) << ++boots_ << "-0000\n"; }

  static Segment open(const std::string& name) {
    return *Segment::create_or_open(SegmentName::file(name.c_str()), {64 << 10, 2});
  }
  Result<BufferPool::Client> attach(Segment& segment) const {
    return segment.place<BufferPool>("pool", kSmallPool)->attach(files);
  }
  Status attach_in(const std::string& name) const {
    Segment segment = open(name);
    return attach(segment).status();
  }
  void dirty_a_page(Segment& segment) const {
    std::ranges::fill(attach(segment)->get_exclusive(page_at(1))->modify(), std::byte{'d'});
  }
  void crash_with_a_dirty_page() const {
    Child([&] {
      Segment segment = open(file);
      dirty_a_page(segment);
      std::raise(SIGKILL);
    }).wait();
  }
  std::string flushed_page() const {
    Segment segment = open(file);
    EXPECT_EQ(attach(segment)->flush(), Status::ok);
    return files.get(page_at(1));
  }

  const std::string file = home / "segment", copy = home / "copy";
  const Letters files{path};
  static inline std::string boot_id;

 private:
  int boots_ = 0;
};

TEST_F(Restarts, ACrashInThisBootKeepsDirtyPages) {
  crash_with_a_dirty_page();
  EXPECT_EQ(flushed_page(), "d");
}

TEST_F(Restarts, ACleanCloseKeepsThemAcrossABoot) {
  {
    Segment first = open(file);
    dirty_a_page(first);
    first = open(file);
  }
  reboot();
  EXPECT_EQ(flushed_page(), "d");
}

TEST_F(Restarts, APoolFromAnEarlierBootIsStaleUntilItIsCreatedAnew) {
  crash_with_a_dirty_page();
  reboot();
  EXPECT_EQ(attach_in(file), Status::stale);
  EXPECT_EQ(attach_in(file), Status::stale);  // That clean close has cured nothing.
  ASSERT_TRUE(BufferPool::create(*open(file).find("pool"), kSmallPool).ok());
  EXPECT_EQ(flushed_page(), "a");
}

TEST_F(Restarts, AClientThatLeavesSyncsWhatTheNextBootWouldLack) {
  {
    Segment segment = open(file);
    BufferPool::Client client = *attach(segment);
    ASSERT_TRUE(client.extend(page_at(2)).ok());
    faults.sync.count = 0;
    client = *attach(segment);
    EXPECT_GT(faults.sync.count, 0);
    ASSERT_EQ(change(client, page_at(1), 'd'), Status::ok);
  }
  reboot();
  EXPECT_EQ(flushed_page(), "d");
}

TEST_F(Restarts, AChangeThatNobodySyncedMakesEvenACleanCloseStale) {
  {
    Segment segment = open(file);
    Child([&] {
      BufferPool::Client client = *attach(segment);
      ASSERT_TRUE(client.extend(page_at(2)).ok());
      std::raise(SIGKILL);
    }).wait();
  }
  reboot();
  EXPECT_EQ(attach_in(file), Status::stale);
}

TEST_F(Restarts, TheHostsOwnMemoryIsStaleInAnotherBootUnlessAClientLives) {
  Placed<BufferPool> pool(kSmallPool);
  Storage unbound = files;
  ASSERT_EQ(set_extensions(unbound, nullptr), Status::ok);
  {
    const BufferPool::Client client = *pool->attach(files);
    reboot();
    EXPECT_EQ(pool->attach(files).status(), Status::ok);
  }
  EXPECT_EQ(pool->attach(files).status(), Status::stale);
  EXPECT_EQ(pool->attach(unbound).status(), Status::stale);
}

TEST_F(Restarts, AnOlderCopyOfASegmentIsStale) {
  for (const bool in_use : {false, true}) {
    std::filesystem::remove(file);
    {
      std::optional<Segment> segment = open(file);
      std::optional<BufferPool::Client> client = *attach(*segment);
      ASSERT_EQ(change(*client, page_at(1), 'o'), Status::ok);
      ASSERT_EQ(client->flush(), Status::ok);
      if (!in_use) {
        client.reset();
        segment.reset();
      }
      std::filesystem::copy(file, copy, std::filesystem::copy_options::overwrite_existing);
      if (!in_use) {
        client = *attach(segment.emplace(open(file)));
      }
      ASSERT_EQ(change(*client, page_at(1), 'n'), Status::ok);
      ASSERT_EQ(client->flush(), Status::ok);
    }
    std::filesystem::copy(copy, file, std::filesystem::copy_options::overwrite_existing);
    EXPECT_EQ(attach_in(file), Status::stale);
  }
}

TEST_F(Restarts, APoolKeepsToOneDirectoryWhileItHasClients) {
  Placed<BufferPool> pool(kSmallPool);
  std::optional<BufferPool::Client> client = *pool->attach(files);
  std::filesystem::copy(path, copy);
  const Letters same(copy), other(home / "other");
  EXPECT_EQ(pool->attach(same).status(), Status::stale);
  EXPECT_EQ(pool->attach(other).status(), Status::stale);
  client.reset();
  EXPECT_EQ(pool->attach(other).status(), Status::stale);
  EXPECT_EQ(pool->attach(same).status(), Status::ok);
}

TEST_F(Restarts, NoNumberOfLaterPoolsMakesAnOldOneCurrent) {
  Placed<BufferPool> old(kSmallPool);
  ASSERT_TRUE(old->attach(files).ok());
  for (int visit = 0; visit < 20; ++visit) {
    ASSERT_TRUE(Placed<BufferPool>(kSmallPool)->attach(files)->extend(page_at(2)).ok());
  }
  EXPECT_EQ(old->attach(files).status(), Status::stale);
  const Letters viewer(path, {.read_only = true});
  EXPECT_EQ(old->attach(viewer).status(), Status::stale);
}

TEST_F(Restarts, TheSegmentIsInUseUntilItsLastUserHasClosedIt) {
  std::optional<Segment> segment = open(file);
  dirty_a_page(*segment);
  Child heir([] { pause(); });
  segment.reset();
  heir.kill();
  reboot();
  EXPECT_EQ(attach_in(file), Status::stale);
}

TEST_F(Restarts, ALiveUserOutranksTheBootId) {
  Segment segment = open(file);
  dirty_a_page(segment);
  reboot();
  EXPECT_EQ(flushed_page(), "d");
}

TEST_F(Restarts, WithoutABootIdOnlyACleanCloseIsTrusted) {
  std::filesystem::remove(boot_id);
  EXPECT_EQ(attach_in(file), Status::ok);
  EXPECT_EQ(attach_in(file), Status::ok);
  crash_with_a_dirty_page();
  EXPECT_EQ(attach_in(file), Status::stale);
}

TEST_F(Restarts, ACopyMadeInUseIsStale) {
  Segment segment = open(file);
  dirty_a_page(segment);
  std::filesystem::copy_file(file, copy);
  EXPECT_EQ(attach_in(copy), Status::stale);
}

TEST_F(Restarts, ACleanCopyIsAnotherPool) {
  ASSERT_EQ(attach_in(file), Status::ok);
  std::filesystem::copy_file(file, copy);
  Segment segment = open(file);
  const BufferPool::Client client = *attach(segment);
  EXPECT_EQ(attach_in(copy), Status::in_use);
}

TEST_F(Restarts, TheRecordIsSyncedFirstOnOpeningAndLastOnClosing) {
  open(file);
  static std::string seen;
  seen.clear();
  detail::file_calls.fsync = [](int fd) {
    detail::UseRecord record{};
    EXPECT_GT(pread(fd, &record, sizeof record, detail::UseRecord::kOffset), 0);
    seen += record.boot == detail::UseRecord::kClosed ? "closed " : "in_use ";
    return 0;
  };
  {
    const Segment segment = open(file);
    EXPECT_EQ(std::exchange(seen, ""), "in_use ");
    open(file);
    EXPECT_TRUE(Segment::open(SegmentName::file(file.c_str()), {.read_only = true}).ok());
    EXPECT_EQ(seen, "");
  }
  EXPECT_EQ(seen, "in_use in_use closed ");
}

TEST_F(Restarts, AFailedSyncAtTheCloseMakesItStale) {
  {
    Segment segment = open(file);
    dirty_a_page(segment);
    faults.sync.error = EIO;
  }
  EXPECT_EQ(Segment::create(SegmentName::file(copy.c_str()), {128}).status(), Status::sync_failed);
  EXPECT_FALSE(std::filesystem::exists(copy));
  faults.sync.error = 0;
  open(file);  // This close succeeds, as it would once the kernel had dropped the pages.
  reboot();
  EXPECT_EQ(attach_in(file), Status::stale);
}

TEST_F(Restarts, AFailedSyncAtTheOpeningMakesItStaleOnlyAfterACrash) {
  const auto fail_to_open = [&] {
    faults.sync.error = EIO;
    EXPECT_EQ(Segment::open(SegmentName::file(file.c_str())).status(), Status::sync_failed);
    EXPECT_EQ(errno, EIO);
    faults.sync.error = 0;
  };
  ASSERT_EQ(attach_in(file), Status::ok);
  fail_to_open();
  fail_to_open();
  EXPECT_EQ(attach_in(file), Status::ok);
  crash_with_a_dirty_page();
  fail_to_open();
  EXPECT_EQ(attach_in(file), Status::stale);
}

TEST_F(Restarts, AStoppedOpenerCostsOthersATimeout) {
  open(file);
  const detail::File stopped = *detail::File::open(file.c_str(), O_RDONLY);
  ASSERT_EQ(flock(stopped.fd(), LOCK_EX), 0);
  const SegmentName name = SegmentName::file(file.c_str());
  EXPECT_EQ(Segment::open(name, {.timeout = std::chrono::milliseconds(5)}).status(), Status::busy);
  EXPECT_TRUE(Segment::open(name, {.read_only = true}).ok());
}

}  // namespace
}  // namespace bufmap::test
