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
  // Adds the relations from 2 on, and uses each often enough for a lease.
  void use_many(const Letters& user, const std::string& where, std::uint32_t count) const {
    for (std::uint32_t relation = 2; relation < 2 + count; ++relation) {
      std::filesystem::create_hard_link(path + "/1_2_1_0",
                                        where + "/1_2_" + std::to_string(relation) + "_0");
      for (int i = 0; i < 5; ++i) {
        ASSERT_EQ(user.get(page_at(relation)), "o");
      }
    }
  }
  static std::ptrdiff_t leases_of(const Letters& user) {
    return std::ranges::count_if(user->directory().entries(), &detail::StateEntry::is_lease);
  }
  void replace() const {
    std::ofstream(home / "backup") << std::string(kLetterPage, 'r');
    std::filesystem::rename(home / "backup", path + "/1_2_1_0");
  }

  static constexpr std::uint32_t kRoom =
      detail::StateHeader::places(detail::StateHeader::kReservedOrder);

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
  std::filesystem::create_hard_link(file, home / "backup");  // So the drop does not empty it.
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
  constexpr std::uint32_t kFiles = 2 * kRoom;
  const Letters many(home / "many", {.open_files = kFiles});
  use_many(many, home / "many", kFiles);
  for (std::uint32_t relation = 2; relation < 2 + kFiles; ++relation) {
    ASSERT_TRUE(lease_on(many->directory(), page_at(relation)));
  }
  ASSERT_EQ(many->sync(), Status::ok);
  EXPECT_EQ(leases_of(many), 0);
}

TEST_F(Leases, AFlushWalksOnlyThePlacesInUse) {
  const auto places = [&] { return files->directory().entries().size(); };
  read_often(files);
  ASSERT_EQ(files.put(page_at(1), 'o'), Status::ok);
  EXPECT_LT(places(), 16U);
  use_many(files, path, 250);
  EXPECT_EQ(leases_of(files), 251);
  EXPECT_LT(places(), 512U);
  ASSERT_EQ(files->sync(), Status::ok);
  EXPECT_EQ(leases_of(files), 0);
  EXPECT_LT(places(), 16U);
}

// A power failure may keep an entry's sector, and lose the header's.
TEST_F(Leases, OneThatTheHeaderOmitsNeverComesBack) {
  use_many(files, path, 100);
  detail::StateLock state = *detail::StateLock::take(files->directory());
  const std::size_t places = files->directory().entries().size();
  state.header.order = detail::StateHeader::kLeastOrder;
  ASSERT_EQ(state.commit(), Status::ok);
  const std::ptrdiff_t kept = leases_of(files);
  for (std::uint64_t name = 1; files->directory().entries().size() < places; ++name) {
    ASSERT_EQ(state.list({0, name, {}, detail::StateEntry::Kind::name}), Status::ok);
  }
  EXPECT_EQ(leases_of(files), kept);
}

TEST_F(Leases, FilesPastTheRoomForThemAreCheckedAtEachUse) {
  use_many(Letters(path, {.open_files = 1}), path, 2 * kRoom);
  read_often(files);
  replace();
  EXPECT_EQ(files.get(page_at(1)), "r");
  EXPECT_EQ(files.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(files->sync(), Status::ok);
}

}  // namespace
}  // namespace bufmap::test
