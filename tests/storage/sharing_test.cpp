// A directory that others use too: rival pools, backups, readers and stopped processes.
#include <sys/file.h>

#include <csignal>
#include <fstream>

#include "storage/binding.hpp"
#include "storage/fixture.hpp"

namespace bufmap::test {
namespace {

namespace fs = std::filesystem;

using Sharing = StorageTest;

TEST_F(Sharing, OnePoolAtATimeHasClients) {
  const Letters files(path), other(path);
  Placed<BufferPool> first(kSmallPool), second(kSmallPool);
  {
    const BufferPool::Client client = *first->attach(files);
    EXPECT_TRUE(first->attach(files).ok());
    EXPECT_TRUE(first->attach(other).ok());
    EXPECT_EQ(second->attach(files).status(), Status::in_use);
    EXPECT_EQ(second->attach(other).status(), Status::in_use);
    run_processes(1, [&](unsigned) {
      EXPECT_TRUE(first->attach(files).ok());
      EXPECT_EQ(second->attach(files).status(), Status::in_use);
    });
    EXPECT_EQ(second->attach(other).status(), Status::in_use);
  }
  EXPECT_TRUE(second->attach(other).ok());
}

TEST_F(Sharing, OfPoolsThatRaceExactlyOneGetsIn) {
  std::atomic<int> admitted = 0;
  std::latch tried(4);
  run_threads(4, [&](unsigned) {
    const Letters files(path);
    Placed<BufferPool> pool(kSmallPool);
    const Result<BufferPool::Client> client = pool->attach(files);
    EXPECT_TRUE(client.ok() || client.status() == Status::in_use);
    admitted += client.ok() ? 1 : 0;
    tried.arrive_and_wait();
  });
  EXPECT_EQ(admitted, 1);
}

TEST_F(Sharing, ADeadPoolLeavesTheDirectoryFree) {
  const Letters files(path);
  Placed<BufferPool> first(kSmallPool), second(kSmallPool);
  Child server([&] {
    const BufferPool::Client client = *first->attach(files);
    std::raise(SIGSTOP);
  });
  siginfo_t info{};
  ASSERT_EQ(waitid(P_PID, static_cast<id_t>(server.pid()), &info, WSTOPPED), 0);
  EXPECT_EQ(second->attach(files).status(), Status::in_use);
  server.kill();
  EXPECT_TRUE(second->attach(files).ok());
}

TEST_F(Sharing, AForkedChildDoesNotKeepItsParentsClaim) {
#ifdef BUFMAP_EMULATED
  GTEST_SKIP() << "qemu-user ignores MADV_DONTFORK";
#endif
  const Letters files(path);
  Placed<BufferPool> first(kSmallPool), second(kSmallPool);
  std::optional<BufferPool::Client> client(*first->attach(files));
  const Child bystander([] { pause(); });
  client.reset();
  EXPECT_TRUE(second->attach(files).ok());
}

TEST_F(Sharing, APoolIsStaleOnceAnotherHasChangedItsFiles) {
  const Letters files(path);
  ASSERT_EQ(files.put(page_at(1), 'a'), Status::ok);
  Placed<BufferPool> first(kSmallPool), second(kSmallPool);
  first->attach(files)->get_exclusive(page_at(1))->modify()[0] = std::byte{'b'};
  EXPECT_TRUE(second->attach(files)->get(page_at(1)).ok());
  EXPECT_TRUE(first->attach(files).ok());
  EXPECT_EQ(second->attach(files)->drop(Range::fork(page_at(1))), Status::ok);
  EXPECT_EQ(first->attach(files).status(), Status::stale);
  EXPECT_TRUE(BufferPool::create(first.memory(), kSmallPool)->attach(files).ok());
}

TEST_F(Sharing, ARemovedStateIsNotMadeAnewBesideItsUsers) {
  {
    const Letters files(path);
    fs::remove(path + "/STATE");
    EXPECT_EQ(FileStorage::open(path.c_str(), kLetterPage).status(), Status::in_use);
  }
  EXPECT_TRUE(FileStorage::open(path.c_str(), kLetterPage).ok());
}

TEST_F(Sharing, AFileThatIsMadeAnewIsTheOneThatEverybodyUses) {
  const Letters files(path), reader(path), dropper(path), viewer(path, {.read_only = true});
  ASSERT_EQ(files.put(page_at(1), 'o'), Status::ok);
  EXPECT_EQ(reader.get(page_at(1)) + viewer.get(page_at(1)), "oo");
  fs::copy(path, home / "backup",
           fs::copy_options::recursive | fs::copy_options::create_hard_links);
  ASSERT_EQ(dropper->drop(Range::relation(page_at(1))), Status::ok);
  ASSERT_EQ(dropper.put(page_at(1), 'e'), Status::ok);
  ASSERT_EQ(files.put(page_at(1), 'n'), Status::ok);
  EXPECT_EQ(reader.get(page_at(1)) + viewer.get(page_at(1)) + dropper.get(page_at(1)), "nnn");

  // The backup keeps its page, and has a pool of its own beside the original's.
  const Letters backup(home / "backup");
  EXPECT_EQ(backup.get(page_at(1)), "o");
  Placed<BufferPool> first(kSmallPool), second(kSmallPool);
  const BufferPool::Client client = *first->attach(files);
  EXPECT_TRUE(second->attach(backup).ok());
}

TEST_F(Sharing, AWriteFindsAFileThatAnotherProgramPutInPlace) {
  const Letters files(path);
  ASSERT_EQ(files.put(page_at(1), 'o'), Status::ok);
  fs::rename(path + "/1_2_1_0", home / "old");
  std::ofstream(path + "/1_2_1_0") << std::string(2 * kLetterPage, 'r');
  ASSERT_EQ(files.put(page_at(1), 'n'), Status::ok);
  const Letters fresh(path);
  EXPECT_EQ(fresh.get(page_at(1, 0)) + fresh.get(page_at(1, 1)), "nr");
}

TEST_F(Sharing, SoDoesARead) {
  const Letters files(path);
  ASSERT_EQ(files.put(page_at(1), 'o'), Status::ok);
  for (const bool keeps_old : {true, false}) {
    const char letter = keeps_old ? 'r' : 's';
    if (keeps_old) {
      fs::rename(path + "/1_2_1_0", home / "old");
    }
    std::ofstream(home / "backup") << std::string(kLetterPage, letter);
    fs::rename(home / "backup", path + "/1_2_1_0");
    EXPECT_EQ(files.get(page_at(1)), std::string(1, letter));
  }
}

TEST_F(Sharing, AHostsStorageThatPassesTheBindingOnKeepsOthersOut) {
  const Letters files(path);
  const Storage& own = files;
  Placed<BufferPool> pool(kSmallPool);
  ASSERT_EQ(own.extensions->bind_pool(own.extensions_context, 7), BUFMAP_OK);
  EXPECT_EQ(own.extensions->bind_pool(own.extensions_context, 9), BUFMAP_E_IN_USE);
  EXPECT_EQ(pool->attach(files).status(), Status::in_use);
  own.extensions->unbind_pool(own.extensions_context, 7);
  EXPECT_TRUE(pool->attach(files).ok());
}

// A host's five functions, behind which the pool cannot see the file storage.
struct Wrapper {
  std::size_t page_size() const { return kLetterPage; }
  Status read(const Tag& tag, std::span<std::byte> page) const { return files->read(tag, page); }
  Status write(const Tag& tag, std::span<const std::byte> page) const {
    return files->write(tag, page);
  }
  Result<std::uint32_t> size(const Tag& fork) const { return files->size(fork); }
  Status drop(const Range& range) const { return files->drop(range); }
  Status sync() const { return files->sync(); }

  const Letters& files;
};

TEST_F(Sharing, AFlushThroughAWrapperOutdatesABackup) {
  const Letters files(path);
  Wrapper wrapper{files};
  Placed<BufferPool> pool(kSmallPool);
  {
    BufferPool::Client direct = *pool->attach(files),
                       wrapped = *pool->attach(make_storage(wrapper));
    ASSERT_TRUE(direct.extend(page_at(1)).ok());
    fs::copy(path, home / "backup");
    ASSERT_EQ(change(wrapped, page_at(1), 'n'), Status::ok);
    ASSERT_EQ(wrapped.flush(), Status::ok);
  }
  const Letters backup(home / "backup");
  EXPECT_EQ(pool->attach(backup).status(), Status::stale);
  EXPECT_EQ(pool->attach(files).status(), Status::ok);
}

TEST_F(Sharing, SoDoesAChangeThroughOneWithNoOtherClient) {
  const Letters files(path);
  Wrapper wrapper{files};
  Placed<BufferPool> pool(kSmallPool);
  ASSERT_TRUE(pool->attach(files).ok());
  fs::copy(path, home / "backup");
  ASSERT_TRUE(pool->attach(make_storage(wrapper))->extend(page_at(1)).ok());
  const Letters backup(home / "backup");
  EXPECT_EQ(pool->attach(backup).status(), Status::stale);
  EXPECT_EQ(pool->attach(files).status(), Status::ok);
}

TEST_F(Sharing, ARenewalThatAFlushCannotMakeIsLeftToTheLastClient) {
  const Letters files(path);
  static std::optional<detail::StateLock> other;
  Storage contended = files;
  contended.sync = [](void* context) {
    auto& inner = *static_cast<detail::ForkFiles*>(context);
    const Status status = inner.sync();
    other.emplace(*detail::StateLock::take(inner.directory()));
    return static_cast<int>(status);
  };
  Placed<BufferPool> pool(kSmallPool);
  {
    BufferPool::Client client = *pool->attach(contended);
    ASSERT_TRUE(client.extend(page_at(1)).ok());
    fs::copy(path, home / "backup");
    ASSERT_EQ(change(client, page_at(1), 'n'), Status::ok);
    EXPECT_EQ(client.flush(), Status::ok);
    other.reset();
  }
  const Letters backup(home / "backup");
  EXPECT_EQ(pool->attach(backup).status(), Status::stale);
}

TEST_F(Sharing, AVisitorLeavesTheOwnerAbleToUseAllThatItAdds) {
  if (geteuid() != 0) {
    GTEST_SKIP() << "it needs several users";
  }
  constexpr uid_t kOwner = 65534;
  fs::permissions(home.c_str(), fs::perms{0755});
  for (const uid_t visitor : {0U, 65533U}) {
    const std::string own = home / std::to_string(visitor).c_str();
    fs::create_directory(own);
    fs::permissions(own, fs::perms::all);
    ASSERT_EQ(chown(own.c_str(), kOwner, kOwner), 0);
    run_as(visitor, [&] {
      if (FileStorage::open(own.c_str(), kLetterPage).status() == Status::permission) {
        EXPECT_TRUE(visitor != 0 && fs::is_empty(own));  // The file system has no access lists.
      } else {
        EXPECT_EQ(Letters(own).put(page_at(1), 'v'), Status::ok);
      }
    });
    run_as(kOwner, [&] {
      const bool was_refused = fs::is_empty(own);
      const Letters files(own);
      EXPECT_TRUE(was_refused || files.get(page_at(1)) == "v");
      EXPECT_EQ(files.put(page_at(1), 'o'), Status::ok);
    });
    run_as(65532, [&] { EXPECT_FALSE(std::ifstream(own + "/1_2_1_0").is_open()); });
  }
}

TEST_F(Sharing, AnotherUsersSegmentIsRefusedUnlessTheOptionsShare) {
  if (geteuid() != 0) {
    GTEST_SKIP() << "it needs several users";
  }
  fs::permissions(home.c_str(), fs::perms::all);
  const std::string file = home / "segment";
  const SegmentName name = SegmentName::file(file.c_str());
  run_as(65533, [&] { EXPECT_TRUE(Segment::create(name, {128}, {.permissions = 0666}).ok()); });
  for (const uid_t user : {0U, 65534U}) {
    run_as(user, [&] {
      EXPECT_EQ(Segment::create_or_open(name, {128}).status(), Status::permission);
      EXPECT_EQ(Segment::open(name).status(), Status::permission);
      EXPECT_TRUE(Segment::open(name, {.read_only = true}).ok());
      EXPECT_TRUE(Segment::open(name, {.permissions = 0660}).ok());
    });
  }
}

TEST_F(Sharing, ASegmentIsOneByItsNameAndByItsPath) {
  const Letters files(path);
  const std::string name = fs::path(home.c_str()).filename(), file = "/dev/shm/" + name;
  Segment by_name = *Segment::create(SegmentName::posix(name.c_str()), {64 << 10});
  const BufferPool::Client client = *by_name.place<BufferPool>("pool", kSmallPool)->attach(files);
  const Segment by_path = *Segment::open(SegmentName::file(file.c_str()));
  fs::remove(file);
  EXPECT_EQ(by_path.find<BufferPool>("pool")->attach(files).status(), Status::ok);
  EXPECT_EQ(by_name.find<BufferPool>("pool")->attach(files).status(), Status::ok);
}

TEST_F(Sharing, ADropGivesTheSpaceBackWhoeverHasTheFileOpen) {
  const Letters files(path), other(path);
  ASSERT_EQ(files.put(page_at(1), 'a'), Status::ok);
  const auto held = files->cache().open(page_at(1), detail::FileCache::Access::read);
  ASSERT_EQ(other->drop(Range::fork(page_at(1))), Status::ok);
  EXPECT_EQ(*(*held)->file.size(), 0U);
}

void expect_read_only(const Letters& files) {
  EXPECT_EQ(files.get(page_at(1)), "a");
  EXPECT_EQ(*files->size(page_at(1)), 1U);
  EXPECT_EQ(files.put(page_at(1), 'b'), Status::read_only);
  EXPECT_EQ(files.put(page_at(2), 'b'), Status::read_only);
  EXPECT_EQ(files->grow_fork(page_at(1, 1), 1), Status::read_only);
  for (const Range& range : {Range::blocks(page_at(1)), Range::fork(page_at(1)),
                             Range::relation(page_at(1)), Range::database(2)}) {
    EXPECT_EQ(files->drop(range), Status::read_only);
  }
  Placed<BufferPool> pool(kSmallPool);
  BufferPool::Client client = *pool->attach(files);
  EXPECT_EQ(client.flush(), Status::ok);
  client.get_exclusive(page_at(1))->modify()[0] = std::byte{'b'};
  EXPECT_EQ(client.flush(), Status::read_only);
}

TEST_F(Sharing, TheReadOnlyOptionChangesNothing) {
  ASSERT_EQ(Letters(path).put(page_at(1), 'a'), Status::ok);
  fs::remove(path + "/STATE");
  expect_read_only(Letters(path, {.read_only = true}));
  EXPECT_FALSE(fs::exists(path + "/STATE"));
}

TEST_F(Sharing, AReadOnlyClientDoesNotVouchForAWritersPages) {
  const Letters files(path), viewer(path, {.read_only = true});
  for (std::uint32_t block = 0; block < 16; ++block) {
    ASSERT_EQ(files.put(page_at(1, block), 'a'), Status::ok);
  }
  Placed<BufferPool> pool(kSmallPool);
  BufferPool::Client writer = *pool->attach(files), reader = *pool->attach(viewer);
  std::ranges::fill(writer.get_exclusive(page_at(1))->modify(), std::byte{'b'});
  for (std::uint32_t step = 0; files.get(page_at(1)) != "b"; ++step) {  // Until it is evicted.
    ASSERT_LT(step, 1000U);
    ASSERT_TRUE(writer.get(page_at(1, 1 + step / 2 % 15)).ok());
  }
  EXPECT_EQ(reader.flush(), Status::permission);
  EXPECT_EQ(writer.flush(), Status::ok);
  EXPECT_EQ(reader.flush(), Status::ok);
}

TEST_F(Sharing, NorDoesItOnceTheWriterHasGone) {
  Placed<BufferPool> pool(kSmallPool);
  {
    const Letters files(path);
    BufferPool::Client writer = *pool->attach(files);
    ASSERT_TRUE(writer.extend(page_at(1)).ok());
    ASSERT_EQ(writer.flush(), Status::ok);
    ASSERT_EQ(writer.drop(Range::blocks(page_at(1))), Status::ok);
    faults.sync.error = EIO;
  }
  faults.sync.error = 0;
  const Letters files(path), viewer(path, {.read_only = true});
  EXPECT_EQ(pool->attach(viewer)->flush(), Status::permission);
  EXPECT_EQ(pool->attach(files)->flush(), Status::sync_failed);
}

TEST_F(Sharing, AStateThatCannotBeWrittenStillLetsFilesGo) {
  ASSERT_EQ(Letters(path).put(page_at(1), 'a'), Status::ok);
  detail::file_calls.pwrite = [](int, const void*, std::size_t, off_t) -> ssize_t {
    return errno = ENOSPC, -1;
  };
  const Letters files(path);
  EXPECT_EQ(files.put(page_at(1), 'b'), Status::no_space);
  faults.sync.count = 0;
  EXPECT_EQ(files->drop(Range::relation(page_at(1))), Status::ok);
  EXPECT_EQ(faults.sync.count, 1);
  EXPECT_EQ(*files->size(page_at(1)), 0U);
}

TEST_F(Sharing, WhatMayNotBeWrittenIsStillRead) {
  ASSERT_EQ(Letters(path).put(page_at(1), 'a'), Status::ok);
  fs::permissions(home.c_str(), fs::perms{0755});
  fs::permissions(path + "/FORMAT", fs::perms{0444});
  fs::permissions(path + "/1_2_1_0", fs::perms{0444});
  for (const fs::perms state : {fs::perms{0666}, fs::perms{0444}, fs::perms::none}) {
    fs::permissions(path + "/STATE", state);
    if (state == fs::perms::none) {
      fs::remove(path + "/STATE");
    }
    fs::permissions(path, fs::perms{0555});
    run_processes(1, [&](unsigned) {
      constexpr uid_t kNobody = 65534;
      ASSERT_TRUE(geteuid() != 0 || setuid(kNobody) == 0);
      expect_read_only(Letters(path));
    });
    fs::permissions(path, fs::perms{0755});
  }
}

TEST_F(Sharing, AStoppedOpenerCostsOthersATimeout) {
  const auto open = [&] {
    const detail::DirectoryOptions options{
        .kind = "test", .page_size = 512, .names = {}, .timeout = std::chrono::milliseconds(5)};
    return detail::DataDirectory::open(path.c_str(), options);
  };
  fs::create_directory(path);
  const detail::File stopped = *detail::File::open(path.c_str(), O_RDONLY);
  ASSERT_EQ(flock(stopped.fd(), LOCK_EX), 0);
  EXPECT_EQ(open().status(), Status::busy);  // It waits to write the marker.
  ASSERT_EQ(flock(stopped.fd(), LOCK_UN), 0);
  const auto directory = *open();
  ASSERT_EQ(flock(stopped.fd(), LOCK_EX), 0);
  EXPECT_EQ(open().status(), Status::busy);
  std::optional<detail::StateLock> attaching(*detail::StateLock::take(*directory));
  EXPECT_EQ(detail::Binding::exclude_others(*directory, 1), Status::busy);
  attaching.reset();
  EXPECT_EQ(detail::Binding::exclude_others(*directory, 1), Status::ok);
}

}  // namespace
}  // namespace bufmap::test
