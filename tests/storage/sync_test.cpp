// What a sync covers and costs, and the descriptors under it.
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <mutex>
#include <set>

#include "storage/fixture.hpp"
#include "support/scale.hpp"

namespace bufmap::test {
namespace {

using Synced = std::multiset<std::string>;

class Syncs : public StorageTest {
 protected:
  Syncs() {
    detail::file_calls.fsync = [](int fd) {
      const std::lock_guard guard(mutex);
      synced.insert(name_behind(fd));
      errno = error;
      return error != 0 ? -1 : 0;
    };
    error = 0;
  }

  // What the sync syncs.
  static Synced sync(const Letters& files) {
    synced.clear();
    EXPECT_EQ(files->sync(), Status::ok);
    return synced;
  }
  static void fill(const Letters& files, std::uint32_t relations) {
    for (std::uint32_t relation = 0; relation < relations; ++relation) {
      ASSERT_EQ(files.put(page_at(relation), 'a'), Status::ok);
    }
  }

  // Leaves written pages that the pool no longer has, and a flush that has died in the kernel.
  static void kill_a_syncer(Placed<BufferPool>& pool, const Letters& files) {
    BufferPool::Client client = *pool->attach(files);
    for (std::uint32_t page = 0; page < 2 * kSmallPool.buffers; ++page) {
      ASSERT_TRUE(client.extend(page_at(1)).ok());
    }
    Child([&] {
      detail::file_calls.fsync = [](int) { return std::raise(SIGKILL); };
      EXPECT_EQ(pool->attach(files)->flush(), Status::ok);
    }).wait();
  }

  static inline std::mutex mutex;
  static inline Synced synced;
  static inline int error = 0;
};

TEST_F(Syncs, CoverWhatChangedAndNoMore) {
  const Letters files(path), other(path);
  fill(files, 100);
  sync(files);
  EXPECT_EQ(sync(files), Synced{});
  ASSERT_EQ(other.put(page_at(7), 'b'), Status::ok);
  ASSERT_EQ(other->drop(Range::blocks(page_at(8))), Status::ok);
  EXPECT_EQ(other.get(page_at(9)), "a");
  EXPECT_EQ(sync(files), (Synced{"1_2_7_0", "1_2_8_0"}));
  ASSERT_EQ(other.put(page_at(100), 'b'), Status::ok);
  EXPECT_EQ(sync(files), (Synced{"1_2_100_0", "data"}));
  ASSERT_EQ(other->grow_fork(page_at(6, 1), 1), Status::ok);
  EXPECT_EQ(sync(files), Synced{"1_2_6_0"});
  ASSERT_EQ(other.put(page_at(7), 'c'), Status::ok);
  ASSERT_EQ(other->drop(Range::relation(page_at(7))), Status::ok);
  EXPECT_EQ(sync(files), Synced{"data"});
}

TEST_F(Syncs, OneOfARangeLeavesOtherForksForTheNext) {
  const Letters files(path), other(path);
  fill(files, 3);
  const Range range = Range::blocks(page_at(1, 5), 6);
  synced.clear();
  ASSERT_EQ(other->sync_range(&range, true), Status::ok);
  EXPECT_EQ(synced, (Synced{"1_2_1_0", "data"}));
  EXPECT_EQ(sync(other), (Synced{"1_2_0_0", "1_2_2_0"}));
}

TEST_F(Syncs, StartingWriteBackWaitsForNothingAndCoversNothing) {
  const Letters files(path);
  fill(files, 2);
  sync(files);
  fill(files, 1);
  synced.clear();
  const auto real =
      std::exchange(detail::file_calls.sync_file_range, [](int fd, off_t, off_t, unsigned flags) {
        synced.insert(name_behind(fd) + (flags == SYNC_FILE_RANGE_WRITE ? " started" : " awaited"));
        return 0;
      });
  ASSERT_EQ(files->sync_range(nullptr, false), Status::ok);
  EXPECT_EQ(synced, Synced{"1_2_0_0 started"});
  detail::file_calls.sync_file_range = real;
  EXPECT_EQ(sync(files), Synced{"1_2_0_0"});
}

TEST_F(Syncs, NonePaysForATemporaryFork) {
  const auto is_temporary = [](const Tag* fork) -> int { return fork->relation != 0; };
  const Letters files(path, {.open_files = 2, .segment_blocks = 1, .is_temporary = is_temporary});
  synced.clear();
  for (std::uint32_t relation = 1; relation < 6; ++relation) {
    ASSERT_EQ(files.put(page_at(relation, 0, 9), 't'), Status::ok);
    ASSERT_EQ(files->grow_fork(page_at(relation, 1, 9), 2), Status::ok);
    ASSERT_EQ(files->drop(Range::blocks(page_at(relation, 2, 9))), Status::ok);
  }
  ASSERT_EQ(files->drop(Range::relation(page_at(1))), Status::ok);
  ASSERT_EQ(files->sync(), Status::ok);
  EXPECT_EQ(synced, Synced{});
  EXPECT_EQ(files.get(page_at(1, 0, 9)), message(Status::no_such_page));
  EXPECT_EQ(files.get(page_at(2, 0, 9)), "t");
  fill(files, 1);
  EXPECT_EQ(sync(files), (Synced{"1_2_0_0", "data"}));
}

TEST_F(Syncs, CoverAProcessThatDiedInsideAWriteOrASync) {
  fill(Letters(path), 3);
  sync(Letters(path));
  Child([&] {
    const Letters doomed(path);
    ASSERT_EQ(doomed.put(page_at(2), 'b'), Status::ok);
    detail::file_calls.pwrite = [](int fd, const void* data, std::size_t size, off_t at) {
      return name_behind(fd) == "STATE" ? pwrite(fd, data, size, at) : std::raise(SIGKILL);
    };
    EXPECT_EQ(doomed.put(page_at(1), 'b'), Status::ok);
  }).wait();
  const Letters files(path);
  Child([&] {
    detail::file_calls.fsync = [](int) { return std::raise(SIGKILL); };
    EXPECT_EQ(files->sync(), Status::ok);
  }).wait();
  synced.clear();
  EXPECT_EQ(files->sync(), Status::sync_failed);  // The dead one may have been told of a failure.
  EXPECT_EQ(errno, EOWNERDEAD);
  EXPECT_EQ(synced, (Synced{"1_2_1_0", "1_2_2_0"}));
  EXPECT_EQ(sync(files), Synced{});
}

TEST_F(Syncs, NoneSucceedsWhileAnEarlierOneIsStopped) {
  using Sync = detail::Sync;
  const auto directory = open_impatiently();
  const auto flush = [&] {
    return Sync::begin(*directory, Sync::Purpose::flush)->end_flush(Status::ok, nullptr);
  };
  for (const Status result : {Status::ok, Status::sync_failed}) {
    Sync stopped = *Sync::begin(*directory, Sync::Purpose::flush);
    EXPECT_EQ(flush(), Status::busy);
    errno = EIO;
    EXPECT_EQ(stopped.note(result), result);
    stopped.end(nullptr);
    EXPECT_EQ(flush(), result);
    EXPECT_EQ(flush(), Status::ok);
  }
}

// Another program's sync has taken the error, so only the writer's descriptor still gets it.
TEST_F(Syncs, AFailureThatOnlyTheWriterCanSeeMeansLostWrites) {
  static int unseen = 0;
  detail::file_calls.sync_file_range = [](int, off_t, off_t, unsigned) {
    return (errno = std::exchange(unseen, 0)) != 0 ? -1 : 0;
  };
  const Letters checkpointer(path);
  if (checkpointer->directory().file().system() == OVERLAYFS_SUPER_MAGIC) {
    GTEST_SKIP() << "a descriptor is asked by a sync there";
  }
  for (const std::string_view next : {"flush", "write", "close"}) {
    std::optional<Letters> writer(path);
    fill(*writer, 1);
    sync(checkpointer);
    unseen = EIO;
    if (next == "write") {
      fill(*writer, 1);
    } else if (next == "close") {
      writer.reset();
    }
    EXPECT_EQ((next == "flush" ? *writer : checkpointer)->sync(), Status::writes_lost) << next;
  }
}

TEST_F(Syncs, AFailureThatWasMadeGoodIsNotReportedAgain) {
  const Letters writer(path), checkpointer(path);
  fill(writer, 1);
  error = EIO;
  EXPECT_EQ(checkpointer->sync(), Status::sync_failed);
  error = 0;
  fill(checkpointer, 1);
  sync(checkpointer);
  detail::file_calls.sync_file_range = [](int, off_t, off_t, unsigned) { return errno = EIO, -1; };
  EXPECT_EQ(writer->sync(), Status::ok);
}

TEST_F(Syncs, AFlushAfterADeadSyncerWritesItsPagesAgain) {
  const Letters files(path);
  Placed<BufferPool> pool(kSmallPool);
  BufferPool::Client client = *pool->attach(files);
  std::ranges::fill(client.extend(page_at(1))->modify(), std::byte{'n'});
  Child([&] {
    detail::file_calls.fsync = [](int fd) {
      return ftruncate(fd, 0) + std::raise(SIGKILL);  // The disk never got the page.
    };
    EXPECT_EQ(pool->attach(files)->flush(), Status::ok);
  }).wait();
  EXPECT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(files.get(page_at(1)), "n");
}

TEST_F(Syncs, ADeadSyncerLosesNothingThatAnOlderDescriptorVouchesFor) {
  const Letters files(path);
  Placed<BufferPool> pool(kSmallPool);
  for (int death = 0; death < 2; ++death) {
    kill_a_syncer(pool, files);
    EXPECT_EQ(pool->attach(files)->flush(), Status::ok);
    const Letters late(path);
    fill(late, 1);
    EXPECT_EQ(pool->attach(late)->flush(), Status::ok);
  }
}

TEST_F(Syncs, ADoubtIsAnErrorUntilAWitnessEndsIt) {
  const Letters witness(path), late(path);
  Placed<BufferPool> pool(kSmallPool);
  kill_a_syncer(pool, witness);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_EQ(pool->attach(late)->flush(), Status::writes_lost);
    EXPECT_EQ(errno, EOWNERDEAD);
  }
  EXPECT_EQ(pool->attach(witness)->flush(), Status::ok);
  fill(late, 2);
  EXPECT_EQ(pool->attach(late)->flush(), Status::ok);
}

TEST_F(Syncs, ClosingAFileEndsItsDoubtOnlyForAWitness) {
  for (const bool is_witness : {false, true}) {
    std::optional<Letters> writer(path);
    fill(*writer, is_witness ? 1 : 0);
    Child([&] {
      fill(*writer, 1);
      detail::file_calls.fsync = [](int) { return std::raise(SIGKILL); };
      EXPECT_EQ((*writer)->sync(), Status::ok);
    }).wait();
    fill(*writer, 1);
    writer.reset();
    EXPECT_EQ(Letters(path)->sync(), is_witness ? Status::ok : Status::sync_failed);
  }
}

TEST_F(Syncs, AWitnessIsToldWhatADeadSyncerWas) {
  const Letters files(path);
  Placed<BufferPool> pool(kSmallPool);
  kill_a_syncer(pool, files);
  error = EIO;
  EXPECT_EQ(pool->attach(files)->flush(), Status::writes_lost);
  error = 0;
  EXPECT_EQ(pool->attach(files)->flush(), Status::writes_lost);
}

TEST_F(Syncs, AFailureThatADeadSyncerHadFromTheStorageIsFinal) {
  const Letters files(path);
  Placed<BufferPool> pool(kSmallPool);
  kill_a_syncer(pool, files);
  error = EIO;
  ASSERT_EQ(files->sync(), Status::sync_failed);  // As if the dead one had come that far.
  error = 0;
  EXPECT_EQ(pool->attach(files)->flush(), Status::writes_lost);
}

// The two would share one description, which the kernel tells only once.
TEST_F(Syncs, AForkedChildAsksNoDescriptorOfItsParent) {
  std::optional<Letters> files(path);
  fill(*files, 2);
  constexpr off_t kMark = 12345;
  for (const std::uint32_t relation : {0U, 1U}) {
    const auto use = (*files)->cache().open(page_at(relation), detail::FileCache::Access::read);
    lseek((*use)->file.fd(), kMark, SEEK_SET);
  }
  EXPECT_TRUE(Child([&] {
                detail::file_calls.fsync = [](int fd) {
                  return lseek(fd, 0, SEEK_CUR) == kMark ? std::raise(SIGKILL) : 0;
                };
                const Range range = Range::fork(page_at(0));
                EXPECT_EQ((*files)->sync_range(&range, true), Status::ok);
                files.reset();
              }).succeeded());
}

TEST_F(Syncs, ANewPoolAfterAFailureStartsFromTheDiskAndRetiresTheOld) {
  const Letters files(path);
  Placed<BufferPool> old(kSmallPool), fresh(kSmallPool);
  Child([&] {
    BufferPool::Client client = *old->attach(files);
    ASSERT_TRUE(client.extend(page_at(1)).ok());
    detail::file_calls.fsync = [](int) { return std::raise(SIGKILL); };
    EXPECT_EQ(client.flush(), Status::ok);
  }).wait();
  synced.clear();
  {
    BufferPool::Client client = *fresh->attach(files);
    EXPECT_EQ(synced, (Synced{"1_2_1_0", "data"}));
    EXPECT_EQ(client.flush(), Status::ok);
  }
  EXPECT_EQ(old->attach(files).status(), Status::stale);
}

TEST_F(Syncs, AWriteDuringOneIsLeftForTheNext) {
  const Letters files(path);
  fill(files, 1);
  const auto record = detail::file_calls.fsync;
  static const Letters* writer = nullptr;
  writer = &files;
  detail::file_calls.fsync = [](int) { return static_cast<int>(writer->put(page_at(0), 'b')); };
  sync(files);
  detail::file_calls.fsync = record;
  EXPECT_EQ(sync(files), Synced{"1_2_0_0"});
}

TEST_F(Syncs, TheFirstCoversAllOfADirectoryWithNoSoundState) {
  fill(Letters(path), 2);
  sync(Letters(path));
  for (const char* state : {"", "junk", "more junk than a header holds"}) {
    std::ofstream(path + "/STATE") << state;
    const Letters files(path);
    EXPECT_EQ(sync(files), (Synced{"1_2_0_0", "1_2_1_0", "data"}));
    EXPECT_EQ(sync(files), Synced{});
  }
}

TEST_F(Syncs, AStateWhoseListIsOfNoSoundLengthIsMadeAnew) {
  fill(Letters(path), 1);
  for (const std::uint64_t order : {std::uint64_t{0}, ~std::uint64_t{0}}) {
    const detail::File state = *detail::File::open((path + "/STATE").c_str(), O_RDWR);
    ASSERT_EQ(
        state.write(std::as_bytes(std::span(&order, 1)), offsetof(detail::StateHeader, order)),
        Status::ok);
    EXPECT_EQ(sync(Letters(path)), (Synced{"1_2_0_0", "data"}));
  }
}

TEST_F(Syncs, AStateThatIsShorterThanItsHeaderSaysIsFilledOut) {
  fill(Letters(path), 1);
  sync(Letters(path));
  const std::uintmax_t whole = std::filesystem::file_size(path + "/STATE");
  std::filesystem::resize_file(path + "/STATE", sizeof(detail::StateHeader));
  const Letters files(path);
  EXPECT_EQ(std::filesystem::file_size(path + "/STATE"), whole);
  fill(files, 1);
  EXPECT_EQ(sync(files), Synced{"1_2_0_0"});
}

TEST_F(Syncs, FilesThatComeAndGoBetweenTwoLeaveNoEntries) {
  const Letters files(path);
  for (std::uint32_t relation = 0; relation < 100; ++relation) {
    ASSERT_EQ(files.put(page_at(relation), 'a'), Status::ok);
    ASSERT_EQ(files->drop(Range::relation(page_at(relation))), Status::ok);
  }
  EXPECT_LT(files->directory().entries().size(), 16U);
  fill(files, 1);
  EXPECT_EQ(sync(files), (Synced{"1_2_0_0", "data"}));
}

TEST_F(Syncs, CoverADroppedFileThatComesBackByAnotherName) {
  const Letters files(path);
  fill(files, 1);
  std::filesystem::create_hard_link(path + "/1_2_0_0", home / "backup");
  ASSERT_EQ(Letters(path)->drop(Range::fork(page_at(0))), Status::ok);
  std::filesystem::rename(home / "backup", path + "/1_2_0_0");
  fill(files, 1);
  EXPECT_EQ(sync(Letters(path)), (Synced{"1_2_0_0", "data"}));
}

TEST_F(Syncs, EachFileIsSyncedOnceHoweverManyAreWritten) {
  for (const std::uint32_t open_files :
       {3U, 4000U}) {  // The cache overflows, or else the room in STATE.
    const Letters files(home / std::to_string(open_files), {.open_files = open_files});
    const std::ptrdiff_t before = open_descriptors();
    const std::uint32_t relations = open_files == 3 ? 20 : 1100;
    synced.clear();
    fill(files, relations);
    EXPECT_LE(open_descriptors() - before, open_files);
    ASSERT_EQ(files->sync(), Status::ok);
    EXPECT_EQ(synced.size(), relations + 1);
    EXPECT_EQ(std::set(synced.begin(), synced.end()).size(), relations + 1);
  }
}

TEST_F(Syncs, AReaderNeverPaysForOne) {
  const Letters files(path, {.open_files = 2});
  fill(files, 6);
  synced.clear();
  for (std::uint32_t relation = 0; relation < 6; ++relation) {
    EXPECT_EQ(files.get(page_at(relation)), "a");
  }
  EXPECT_EQ(synced, Synced{});
}

TEST_F(Syncs, AnErrorAtTheCloseOfADescriptorFailsTheNextOfAnyProcess) {
  const Letters files(path);
  for (const int cause : {EIO, EROFS}) {
    {
      const Letters other(path);
      fill(other, 1);
      error = cause;
    }
    error = 0;
    EXPECT_EQ(files->sync(), Status::sync_failed);
    EXPECT_EQ(errno, cause);
    EXPECT_EQ(files->sync(), Status::ok);
  }
}

// The kernel tells the first of them only.
TEST_F(Syncs, TwoOfOneFileBothFail) {
  const Letters files(path);
  fill(files, 1);
  static std::atomic<int> calls;
  static std::atomic<bool> second_began;
  calls = 0;
  second_began = false;
  detail::file_calls.fsync = [](int) {
    if (calls++ != 0) {
      return 0;
    }
    while (!second_began) {
      std::this_thread::yield();
    }
    usleep(50'000);
    errno = EIO;
    return -1;
  };
  const std::jthread first([&] { EXPECT_EQ(files->sync(), Status::sync_failed); });
  while (calls == 0) {
    std::this_thread::yield();
  }
  // It has sampled the failures by the time that it looks for the file.
  detail::file_calls.fstatat = [](int at, const char* name, struct stat* info, int flags) {
    second_began = second_began || *name != 0;
    return fstatat(at, name, info, flags);
  };
  EXPECT_EQ(files->sync(), Status::sync_failed);
}

TEST_F(Syncs, CachedDescriptorsMakeWayWhenTheyRunOut) {
  Child child([&] {
    const Letters files(path), idle(path);
    fill(files, 4);
    const rlimit limit{64, 64};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    detail::file_calls.fsync = [](int) { return 0; };
    std::vector<detail::File> all;
    while (all.emplace_back(dup(STDERR_FILENO)).is_open()) {
    }
    EXPECT_EQ(idle->sync(), Status::read_failed);  // It has no file to close.
    EXPECT_EQ(errno, EMFILE);
    fill(files, 100);
    EXPECT_EQ(files->drop(Range::database(9)), Status::ok);
    EXPECT_TRUE(Placed<BufferPool>(kSmallPool)->attach(files).ok());
    EXPECT_EQ(files->sync(), Status::ok);
    EXPECT_EQ(files.get(page_at(50)), "a");
    all.clear();
    EXPECT_EQ(idle->sync(), Status::ok);
  });
  EXPECT_TRUE(child.succeeded());
}

TEST_F(Syncs, NoDescriptorIsOneOfTheStandardStreams) {
  Child child([&] {
    for (int fd = 0; fd <= 2; ++fd) {
      close(fd);
    }
    const Segment segment = *Segment::create(SegmentName::file((home / "segment").c_str()), {128});
    const Letters files(path);
    fill(files, 4);
    for (int fd = 0; fd <= 2; ++fd) {
      EXPECT_EQ(fcntl(fd, F_GETFD), -1);
    }
  });
  EXPECT_TRUE(child.succeeded());
}

TEST_F(Syncs, DroppingARelationListsTheDirectoryOnlyIfItHasManyKindsOfFork) {
  static int listings = 0;
  ASSERT_EQ(Letters(path).put(page_at(0, 0, -5), 'a'), Status::ok);
  const Letters files(path), other(path);
  detail::file_calls.openat = [](int at, const char* name, int flags, mode_t mode) {
    listings += (flags & O_DIRECTORY) != 0 ? 1 : 0;
    return openat(at, name, flags, mode);
  };
  for (const std::int32_t forks : {10, 100}) {
    ASSERT_EQ(other.put(page_at(1), 'k'), Status::ok);
    for (std::int32_t fork = 0; fork < forks; ++fork) {
      ASSERT_EQ(other.put(page_at(0, 0, fork), 'a'), Status::ok);
    }
    listings = 0;
    ASSERT_EQ(files->drop(Range::relation(page_at(0))), Status::ok);
    EXPECT_EQ(listings, forks == 10 ? 0 : 1);
    EXPECT_EQ(files.get(page_at(1)), "k");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path), {}), 3);
  }
}

TEST_F(Syncs, ThreadsShareASmallCache) {
  const Letters files(path, {.open_files = 3});
  run_threads(4, [&](unsigned thread) {
    for (unsigned round = 0; round < scaled(1000); ++round) {
      const Tag own = page_at(10 + thread * 2 + round % 2), shared = page_at(round % 3, thread);
      const char letter = static_cast<char>('a' + round % 26);
      for (const Tag& tag : {own, shared}) {
        ASSERT_EQ(files.put(tag, letter), Status::ok);
        ASSERT_EQ(files.get(tag), std::string(1, letter));
      }
      ASSERT_EQ(round % 7 == 0    ? files->drop(Range::fork(own))
                : round % 11 == 0 ? files->sync()
                                  : Status::ok,
                Status::ok);
    }
  });
  sync(files);
  EXPECT_EQ(sync(files), Synced{});
}

}  // namespace
}  // namespace bufmap::test
