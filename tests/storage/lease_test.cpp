// Files that are used with no check of their names, and then dropped or replaced.
#include <csignal>
#include <fstream>

#include "storage/fixture.hpp"

namespace bufmap::test {
namespace {

class Leases : public StorageTest {
 protected:
  Leases() {
    EXPECT_EQ(files.put(page_at(1), 'o'), Status::ok);
    EXPECT_EQ(files->sync(), Status::ok);
  }

  static void read_often(const Letters& reader) {
    for (int i = 0; i < 10; ++i) {
      ASSERT_EQ(reader.get(page_at(1)), "o");
    }
  }
  void replace() const {
    std::ofstream(home / "backup") << std::string(kLetterPage, 'r');
    std::filesystem::rename(home / "backup", path + "/1_2_1_0");
  }

  const Letters files{path};
  const std::string stale = message(Status::stale);
};

TEST_F(Leases, AReadOrAWriteIsOneCall) {
  read_often(files);
  ASSERT_EQ(files.put(page_at(1), 'o'), Status::ok);
  const Letters late(path);
  ASSERT_EQ(late.get(page_at(1)) + late.get(page_at(1)), "oo");  // It opens, and then checks.
  faults.read.count = faults.write.count = 0;
  detail::file_calls.fstatat = [](int, const char*, struct stat*, int) { return errno = EIO, -1; };
  EXPECT_EQ(files.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(files.get(page_at(1)) + late.get(page_at(1)), "nn");
  EXPECT_EQ(faults.read.count, 2);
  EXPECT_EQ(faults.write.count, 1);
}

TEST_F(Leases, ADropEndsThem) {
  const Letters dropper(path);
  read_often(files);
  ASSERT_EQ(dropper->drop(Range::fork(page_at(1))), Status::ok);
  ASSERT_EQ(dropper.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(files.get(page_at(1)), "n");
  EXPECT_EQ(files->sync(), Status::ok);
}

TEST_F(Leases, AFileMayBeReplacedAfterAFlush) {
  read_often(files);
  ASSERT_EQ(Letters(path)->sync(), Status::ok);
  replace();
  EXPECT_EQ(files.get(page_at(1)), "r");
  EXPECT_EQ(files.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(files->sync(), Status::ok);
}

TEST_F(Leases, OneThatWasReplacedInUseIsRefusedUntilItIsDropped) {
  const Letters other(path);
  read_often(files);
  replace();
  ASSERT_EQ(files.put(page_at(1), 'l'), Status::ok);  // It goes to the old file.
  EXPECT_EQ(other.get(page_at(1)), stale);
  for (const Letters* user : {&other, &files}) {
    EXPECT_EQ((*user)->sync(), Status::stale);
    EXPECT_EQ(user->get(page_at(1)), stale);
    EXPECT_EQ(user->put(page_at(1), 'o'), Status::stale);
  }
  EXPECT_EQ(Letters(path, {.read_only = true}).get(page_at(1)), "r");
  ASSERT_EQ(other->drop(Range::relation(page_at(1))), Status::ok);
  EXPECT_EQ(files.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(files->sync(), Status::ok);
}

TEST_F(Leases, ForgettingItsForkAcceptsTheReplacement) {
  read_often(files);
  replace();
  const Letters other(path);
  ASSERT_EQ(other->forget(Range::relation(page_at(2))), Status::ok);
  EXPECT_EQ(other.get(page_at(1)), stale);
  ASSERT_EQ(other->forget(Range::relation(page_at(1))), Status::ok);
  EXPECT_EQ(files.get(page_at(1)), "r");
  EXPECT_EQ(files->sync(), Status::ok);
}

TEST_F(Leases, OneThatWasRemovedInUseIsNotMadeAnew) {
  read_often(files);
  std::filesystem::remove(path + "/1_2_1_0");
  EXPECT_EQ(files->sync(), Status::stale);
  EXPECT_EQ(files.put(page_at(1), 'n'), Status::stale);
  ASSERT_EQ(files->drop(Range::fork(page_at(1))), Status::ok);
  EXPECT_EQ(files->sync(), Status::ok);
}

TEST_F(Leases, ADropEndsThoseOfFilesThatItCannotFind) {
  const Letters split(home / "split", {.segment_blocks = 1});
  for (const Range& range :
       {Range::database(2), Range::fork(page_at(1)), Range::blocks(page_at(1))}) {
    for (std::uint32_t write = 0; write < 20; ++write) {
      ASSERT_EQ(split.put(page_at(1, write % 2), 'o'), Status::ok);
    }
    std::filesystem::remove(home / "split/1_2_1_0.1");
    ASSERT_EQ(split->sync(), Status::stale);
    ASSERT_EQ(split->drop(range), Status::ok);
    EXPECT_EQ(split->sync(), Status::ok);
  }
}

TEST_F(Leases, ADropThatStateHasNoRoomForStillEndsThem) {
  read_often(files);
  static std::string file;
  file = path + "/1_2_1_0";
  detail::file_calls.pwrite = [](int fd, const void* data, std::size_t size, off_t at) {
    return std::filesystem::exists(file) ? (errno = ENOSPC, -1) : pwrite(fd, data, size, at);
  };
  ASSERT_EQ(Letters(path)->drop(Range::fork(page_at(1))), Status::ok);
  EXPECT_EQ(files.get(page_at(1)), message(Status::no_such_page));
  EXPECT_EQ(files->sync(), Status::ok);
}

TEST_F(Leases, OneThatCannotBeCheckedKeepsNobodyOut) {
  {
    const Letters first(home / "other");
    ASSERT_EQ(first.put(page_at(1), 'o'), Status::ok);
    read_often(first);
  }
  detail::file_calls.fstatat = [](int at, const char* name, struct stat* info, int flags) {
    return *name == '1' ? (errno = EACCES, -1) : fstatat(at, name, info, flags);
  };
  EXPECT_EQ(Letters(home / "other").put(page_at(2), 'n'), Status::ok);
}

TEST_F(Leases, ARestoredStateRevivesNone) {
  const auto overwrite = std::filesystem::copy_options::overwrite_existing;
  std::filesystem::copy_file(path + "/STATE", home / "state");
  read_often(files);
  std::filesystem::copy_file(home / "state", path + "/STATE", overwrite);
  replace();
  Placed<BufferPool> pool(kSmallPool);
  EXPECT_EQ(pool->attach(files)->get_shared(page_at(1))->data()[0], std::byte{'r'});
}

TEST_F(Leases, APoolThatHasEvictedGoesOnOnceItHasForgottenTheFork) {
  Placed<BufferPool> pool(kSmallPool);
  BufferPool::Client client = *pool->attach(files);
  for (std::uint32_t page = 0; page < 2 * kSmallPool.buffers; ++page) {
    ASSERT_TRUE(client.extend(page_at(2)).ok());
  }
  read_often(files);
  replace();
  EXPECT_EQ(client.flush(), Status::stale);
  ASSERT_EQ(client.forget(Range::fork(page_at(1))), Status::ok);
  EXPECT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(client.get_shared(page_at(1))->data()[0], std::byte{'r'});
}

TEST_F(Leases, APoolThatMayHoldTheOldFilesPagesIsStaleAndANewOneIsNot) {
  Placed<BufferPool> pool(kSmallPool);
  Child([&] {
    BufferPool::Client client = *pool->attach(files);
    read_often(files);
    replace();
    ASSERT_EQ(change(client, page_at(1), 'm'), Status::ok);
    std::raise(SIGKILL);
  }).wait();
  EXPECT_EQ(pool->attach(files).status(), Status::stale);
  Placed<BufferPool> fresh(kSmallPool);
  EXPECT_EQ(fresh->attach(files)->flush(), Status::ok);
  EXPECT_EQ(files.get(page_at(1)), "r");
}

TEST_F(Leases, TheLastClientToLeaveEndsThem) {
  Placed<BufferPool> pool(kSmallPool);
  {
    const BufferPool::Client client = *pool->attach(files);
    read_often(files);
  }
  replace();
  EXPECT_EQ(pool->attach(files)->get_shared(page_at(1))->data()[0], std::byte{'r'});
}

TEST_F(Leases, AReaderDoesNotWaitForOne) {
  const detail::StateLock stopped = *detail::StateLock::take(files->directory());
  read_often(files);
  replace();
  EXPECT_EQ(files.get(page_at(1)), "r");
}

TEST_F(Leases, TheirRoomFollowsTheOpenFiles) {
  constexpr std::uint32_t kFiles = 2 * detail::StateEntry::kRoom;
  const Letters many(home / "many", {.open_files = kFiles});
  for (std::uint32_t relation = 0; relation < kFiles; ++relation) {
    std::filesystem::create_hard_link(path + "/1_2_1_0",
                                      home / ("many/1_2_" + std::to_string(relation) + "_0"));
    for (int i = 0; i < 5; ++i) {
      ASSERT_EQ(many.get(page_at(relation)), "o");
    }
  }
  const auto count = [&] {
    std::uint32_t leases = 0;
    for (std::uint32_t relation = 0; relation < kFiles; ++relation) {
      leases += lease_on(many->directory(), page_at(relation)) ? 1U : 0U;
    }
    return leases;
  };
  EXPECT_GT(count(), kFiles * 98 / 100);
  ASSERT_EQ(many->sync(), Status::ok);
  EXPECT_EQ(count(), 0U);
}

TEST_F(Leases, AFlushWalksOnlyThePlacesInUse) {
  const detail::StateHeader& header = files->directory().header();
  read_often(files);
  ASSERT_EQ(files.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(std::popcount(header.leased), 1);
  EXPECT_LT(header.listed, 8U);
  ASSERT_EQ(files->sync(), Status::ok);
  EXPECT_EQ(header.leased + header.listed, 0U);
}

// A power failure may keep an entry's sector, and lose the header's.
TEST_F(Leases, TheFirstOpenerFindsOneThatTheHeaderOmits) {
  const std::string other = home / "other";
  {
    const Letters first(other);
    ASSERT_EQ(first.put(page_at(1), 'o'), Status::ok);
    read_often(first);
    detail::StateLock state = *detail::StateLock::take(first->directory());
    state.header.leased = 0;
    ASSERT_EQ(state.commit(), Status::ok);
  }
  EXPECT_FALSE(lease_on(Letters(other)->directory(), page_at(1)));
}

TEST_F(Leases, FilesPastTheRoomForThemAreCheckedAtEachUse) {
  const Letters many(path, {.open_files = 1});
  for (std::uint32_t relation = 2; relation < detail::StateEntry::kRoom + 2; ++relation) {
    std::filesystem::create_hard_link(path + "/1_2_1_0",
                                      path + "/1_2_" + std::to_string(relation) + "_0");
    for (int i = 0; i < 5; ++i) {
      ASSERT_EQ(many.get(page_at(relation)), "o");
    }
  }
  read_often(files);
  replace();
  EXPECT_EQ(files.get(page_at(1)), "r");
  EXPECT_EQ(files.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(files->sync(), Status::ok);
}

}  // namespace
}  // namespace bufmap::test
