// Joined transfers, growing, direct I/O and the options.
#include <sys/resource.h>

#include <csignal>

#include "pool/instance.hpp"
#include "storage/fixture.hpp"
#include "support/await.hpp"

namespace bufmap::test {
namespace {

using Transfers = StorageTest;

// Pages that lie `shift` bytes past an aligned address, in the reverse order of their blocks.
class ScatteredPages {
 public:
  ScatteredPages(std::size_t count, std::size_t shift) : memory_((count + 1) * kLetterPage) {
    for (std::size_t i = count; i-- > 0;) {
      pages.push_back(&memory_.span()[i * kLetterPage + shift]);
      std::memset(pages.back(), 'A' + static_cast<int>(pages.size() - 1), kLetterPage);
    }
  }

  void clear() const { std::memset(memory_.data(), 0, memory_.size()); }
  bool has_its_letters() const {
    char letter = 'A';
    return std::ranges::all_of(pages, [&](void* page) {
      return std::string(static_cast<char*>(page), kLetterPage) ==
             std::string(kLetterPage, letter++);
    });
  }

  std::vector<void*> pages;

 private:
  SharedMemory memory_;
};

TEST_F(Transfers, NeighboursTakeOneCall) {
  const Letters files(path);
  const ScatteredPages run(BUFMAP_MAX_JOINED_PAGES, 0);
  faults.read.count = faults.write.count = 0;
  ASSERT_EQ(files->write_pages(page_at(1), run.pages), Status::ok);
  run.clear();
  ASSERT_EQ(files->read_pages(page_at(1), run.pages), Status::ok);
  EXPECT_TRUE(run.has_its_letters());
  EXPECT_EQ(faults.read.count, 1);
  EXPECT_EQ(faults.write.count, 1);
  EXPECT_EQ(files.get(page_at(1, 2)), "C");
  EXPECT_EQ(files->read_pages(page_at(1, 1), run.pages), Status::short_read);
  EXPECT_EQ(files->read_pages(page_at(1, 64), run.pages), Status::no_such_page);
  EXPECT_EQ(files->read_pages(page_at(2), run.pages), Status::no_such_page);
}

TEST_F(Transfers, ALongRunSurvivesShortTransfers) {
  const Letters files(path);
  const ScatteredPages run(BUFMAP_MAX_JOINED_PAGES + 6, 0);
  faults.choppy = true;
  ASSERT_EQ(files->write_pages(page_at(1), run.pages), Status::ok);
  run.clear();
  ASSERT_EQ(files->read_pages(page_at(1), run.pages), Status::ok);
  EXPECT_TRUE(run.has_its_letters());
}

TEST_F(Transfers, GrowingAddsZerosInPlaceOfATornPage) {
  const Letters files(path);
  ASSERT_EQ(files.put(page_at(1, 0), 'a'), Status::ok);
  ASSERT_EQ(files.put(page_at(1, 1), 'b'), Status::ok);
  EXPECT_EQ(files->grow_fork(page_at(1, 1), 3), Status::bad_range);
  EXPECT_EQ(files->grow_fork(page_at(1, 3), 3), Status::bad_range);
  EXPECT_EQ(files->grow_fork(page_at(2, 1), 3), Status::bad_range);
  std::filesystem::resize_file(path + "/1_2_1_0", kLetterPage + 100);
  faults.write.count = 0;
  detail::file_calls.fallocate = nullptr;  // It would defeat the file system's own placing.
  ASSERT_EQ(files->grow_fork(page_at(1, 1), 3), Status::ok);
  EXPECT_EQ(faults.write.count, 1);
  EXPECT_EQ(*files->size(page_at(1)), 4U);
  EXPECT_EQ(files.get(page_at(1, 0)), "a");
  EXPECT_EQ(files.get(page_at(1, 1)), std::string(1, '\0'));
}

TEST_F(Transfers, AnExtensionIsOneAppendAndLooksUpNoName) {
  const Letters files(path);
  Placed<BufferPool> pool({.buffers = 64, .max_clients = 2, .page_size = kLetterPage});
  BufferPool::Client clients[] = {*pool->attach(files), *pool->attach(files)};
  const auto extend = [&](std::uint32_t turn) {
    return clients[turn % 2].extend(page_at(turn % 3))->tag().block;
  };
  static int stats = 0;
  detail::file_calls.fstatat = [](int at, const char* name, struct stat* info, int flags) {
    ++stats;
    return fstatat(at, name, info, flags);
  };
  for (std::uint32_t turn = 0; turn < 48; ++turn) {
    if (turn == 18) {
      stats = faults.write.count = 0;
    }
    ASSERT_EQ(extend(turn), turn / 3);
  }
  EXPECT_EQ(stats, 0);
  EXPECT_EQ(faults.write.count, 30);
}

TEST_F(Transfers, AnExtensionFindsTheEndWhereverItHasGone) {
  for (const std::uint32_t segment_blocks : {0U, 1U, 3U}) {
    const Letters files(home / std::to_string(segment_blocks).c_str(),
                        {.segment_blocks = segment_blocks});
    Placed<BufferPool> pool(kSmallPool);
    BufferPool::Client one = *pool->attach(files), other = *pool->attach(files);
    std::uint32_t blocks = 0;
    for (const std::uint32_t size : {2U, 20U, 9U, 0U, 6U, 3U, 5U}) {
      ASSERT_EQ(size == 0 ? other.drop(Range::fork(page_at(1)))
                          : other.drop(Range::blocks(page_at(1, size))),
                Status::ok);
      for (blocks = std::min(blocks, size); blocks < size; ++blocks) {
        ASSERT_EQ(other.extend(page_at(1))->tag().block, blocks);
      }
      ASSERT_EQ(one.extend(page_at(1))->tag().block, blocks++);
      ASSERT_EQ(*one.size(page_at(1)), blocks);
    }
  }
}

// The reader asks again as soon as it has failed, and would win every race with a sleeper.
TEST_F(Transfers, AReaderThatPollsTheEndOfAForkWaitsForItsExtension) {
  const Letters files(path);
  Placed<BufferPool> pool(kSmallPool);
  BufferPool::Client reader = *pool->attach(files), extender = *pool->attach(files);
  ASSERT_TRUE(extender.extend(page_at(1)).ok());
  static std::atomic<int> reads;
  static const detail::pool::RangeQueue* queue = nullptr;
  reads = 0;
  queue = &detail::open_pool(pool.memory())->control->io.ranges;
  detail::file_calls.pread = [](int, void*, std::size_t, off_t) -> ssize_t {
    ++reads;
    await([] { return queue->barred.load(detail::relaxed) != 0; });
    return 0;
  };
  const std::jthread extension([&] {
    await([] { return reads != 0; });
    EXPECT_TRUE(extender.extend(page_at(1)).ok());
  });
  EXPECT_EQ(reader.get(page_at(1, 1)).status(), Status::no_such_page);
  EXPECT_TRUE(reader.get(page_at(1, 1)).ok());
  EXPECT_EQ(reads, 1);
}

TEST_F(Transfers, TheLimitOnAFilesSizeIsNoSpace) {
  const Letters files(path);
  Child child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{2 * kLetterPage, 2 * kLetterPage};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    ASSERT_EQ(files.put(page_at(1, 0), 'a'), Status::ok);
    EXPECT_EQ(files->grow_fork(page_at(1, 1), 3), Status::no_space);
    EXPECT_EQ(files.put(page_at(1, 2), 'c'), Status::no_space);
    EXPECT_EQ(*files->size(page_at(1)), 1U);
  });
  EXPECT_TRUE(child.succeeded());
}

class DirectIo : public StorageTest {
 protected:
  void SetUp() override {
    if (FileStorage::open(path.c_str(), kLetterPage, {.direct_io = true}).status() ==
        Status::no_direct_io) {
      GTEST_SKIP() << "the temporary directory's file system has no direct I/O of 512 bytes";
    }
  }
};

TEST_F(DirectIo, GrowingWritesNothingAndSeldomAllocates) {
  const Letters files(path, {.direct_io = true});
  static int allocations = 0;
  detail::file_calls.fallocate = [](int fd, int mode, off_t at, off_t bytes) {
    ++allocations;
    return fallocate(fd, mode, at, bytes);
  };
  allocations = faults.write.count = 0;
  for (std::uint32_t block = 0; block < 2000; ++block) {
    ASSERT_EQ(files->grow_fork(page_at(1, block), 1), Status::ok);
  }
  EXPECT_EQ(faults.write.count, 0);
  EXPECT_LE(allocations, 6);
  EXPECT_EQ(*files->size(page_at(1)), 2000U);
  EXPECT_EQ(files.get(page_at(1, 1999)), std::string(1, '\0'));
}

TEST_F(DirectIo, GrowingNeedsNoFallocateAndReportsAFullDisk) {
  const Letters files(path, {.direct_io = true});
  static int error = 0;
  detail::file_calls.fallocate = [](int, int, off_t, off_t) { return errno = error, -1; };
  error = EOPNOTSUPP;
  EXPECT_EQ(files->grow_fork(page_at(1), 3), Status::ok);
  EXPECT_EQ(files.get(page_at(1, 2)), std::string(1, '\0'));
  EXPECT_TRUE(Segment::create(SegmentName::file((home / "segment").c_str()), {1 << 16}).ok());
  error = ENOSPC;
  EXPECT_EQ(Letters(path, {.direct_io = true})->grow_fork(page_at(1, 3), 1), Status::no_space);
  EXPECT_EQ(*files->size(page_at(1)), 3U);
}

TEST_F(DirectIo, SpaceThatAnotherHasFreedIsReservedAgain) {
  const Letters files(path, {.direct_io = true}), other(path);
  for (std::uint32_t block = 0; block < 10; ++block) {
    ASSERT_EQ(files->grow_fork(page_at(1, block), 1), Status::ok);
  }
  ASSERT_EQ(other->grow_fork(page_at(1, 10), 1), Status::ok);
  ASSERT_EQ(other->drop(Range::blocks(page_at(1, 10))), Status::ok);
  detail::file_calls.fallocate = [](int, int, off_t, off_t) { return errno = ENOSPC, -1; };
  EXPECT_EQ(files->grow_fork(page_at(1, 10), 1), Status::no_space);
}

TEST_F(DirectIo, SpaceThatAnotherProgramHasFreedIsReservedAgainAfterAForget) {
  const Letters files(path, {.direct_io = true});
  ASSERT_EQ(files->grow_fork(page_at(1), 10), Status::ok);
  std::filesystem::resize_file(path + "/1_2_1_0", 5 * kLetterPage);
  ASSERT_EQ(files->forget(Range::fork(page_at(1))), Status::ok);
  detail::file_calls.fallocate = [](int, int, off_t, off_t) { return errno = ENOSPC, -1; };
  EXPECT_EQ(files->grow_fork(page_at(1, 5), 1), Status::no_space);
}

TEST_F(DirectIo, SpaceIsReservedAgainAfterTheDeathOfOneWhoCutTheFile) {
  const Letters files(path, {.direct_io = true});
  ASSERT_EQ(files->grow_fork(page_at(1), 10), Status::ok);
  Child([&] {
    detail::file_calls.ftruncate = [](int fd, off_t size) {
      return ftruncate(fd, size) == 0 ? std::raise(SIGKILL) : -1;
    };
    EXPECT_EQ(files->drop(Range::blocks(page_at(1, 5))), Status::ok);
  }).wait();
  detail::file_calls.fallocate = [](int, int, off_t, off_t) { return errno = ENOSPC, -1; };
  EXPECT_EQ(files->grow_fork(page_at(1, 5), 1), Status::no_space);
}

TEST_F(DirectIo, GrowingGoesOnThoughSignalsUndoEveryLongReservation) {
  const Letters files(path, {.direct_io = true});
  detail::file_calls.fallocate = [](int fd, int mode, off_t at, off_t bytes) {
    return bytes > 16 << 10 ? (errno = EINTR, -1) : fallocate(fd, mode, at, bytes);
  };
  EXPECT_EQ(files->grow_fork(page_at(1), 1), Status::ok);
}

TEST_F(DirectIo, ALonePageIsWrittenFromACopy) {
  const Letters files(path, {.direct_io = true});
  const ScatteredPages run(1, 0);
  static const void* page = nullptr;
  page = run.pages[0];
  detail::file_calls.pwrite = [](int fd, const void* data, std::size_t size, off_t at) {
    EXPECT_NE(data, page);
    return pwrite(fd, data, size, at);
  };
  EXPECT_EQ(files->write(page_at(1), {static_cast<const std::byte*>(page), kLetterPage}),
            Status::ok);
  EXPECT_EQ(files.get(page_at(1)), "A");
}

TEST_F(DirectIo, AReadThatAForkOverlapsIsRepeated) {
  const Letters files(path, {.direct_io = true});
  ASSERT_EQ(files.put(page_at(1), 'a'), Status::ok);
  detail::file_calls.pread = [](int, void* data, std::size_t size, off_t) {
    detail::file_calls.pread = pread;
    Child([] {}).wait();
    std::memset(data, '?', size);  // The bytes went to the child.
    return static_cast<ssize_t>(size);
  };
  EXPECT_EQ(files.get(page_at(1)), "a");
}

TEST_F(DirectIo, TakesPagesAtAnyAddress) {
  const Letters files(path, {.direct_io = true});
  for (const std::uint32_t shift : {0U, 1U, 128U}) {
    const ScatteredPages run(3, shift);
    EXPECT_EQ(files->can_transfer(run.pages), shift == 0);
    ASSERT_EQ(files->write_pages(page_at(shift), run.pages), Status::ok);
    run.clear();
    ASSERT_EQ(files->read_pages(page_at(shift), run.pages), Status::ok);
    EXPECT_TRUE(run.has_its_letters());
    EXPECT_EQ(files.get(page_at(shift, 1)), "B");
    EXPECT_EQ(files.get(page_at(shift, 3)), message(Status::no_such_page));
    const auto use = files->cache().open(page_at(shift), detail::FileCache::Access::read);
    EXPECT_NE(fcntl((*use)->file.fd(), F_GETFL) & O_DIRECT, 0);
  }
}

TEST_F(Transfers, ARefusalOfDirectIoIsNamed) {
  const Letters buffered(path);
  const auto open = [&] { return FileStorage::open(path.c_str(), 512, {.direct_io = true}); };
  detail::file_calls.pread = [](int fd, void* data, std::size_t size, off_t at) -> ssize_t {
    errno = EINVAL;  // As from a device with larger sectors.
    return (fcntl(fd, F_GETFL) & O_DIRECT) != 0 ? -1 : pread(fd, data, size, at);
  };
  EXPECT_EQ(open().status(), Status::no_direct_io);
  detail::file_calls.openat = [](int at, const char* name, int flags, mode_t mode) {
    errno = EINVAL;
    return (flags & O_DIRECT) != 0 ? -1 : openat(at, name, flags, mode);
  };
  EXPECT_EQ(open().status(), Status::no_direct_io);
}

TEST_F(Transfers, OptionsAreChecked) {
  EXPECT_EQ(FileStorage::open(path.c_str(), 512, {.open_files = 0}).status(), Status::bad_option);
  bufmap_storage storage;
  bufmap_file_storage_options options{};
  const auto open = [&] {
    return bufmap_file_storage_open_with(path.c_str(), 512, &options, &storage);
  };
  options.open_files = BUFMAP_FILE_STORAGE_MAX_OPEN_FILES + 1;
  EXPECT_EQ(open(), BUFMAP_E_BAD_OPTION);
  options = {};
  options.reserved[0] = 1;
  EXPECT_EQ(open(), BUFMAP_E_BAD_OPTION);
  options = {};
  options.segment_blocks = std::uint64_t{1} << 32;
  EXPECT_EQ(open(), BUFMAP_E_BAD_OPTION);
  const FileNames no_functions{};
  options = {};
  options.names = &no_functions;
  EXPECT_EQ(open(), BUFMAP_E_BAD_OPTION);
  options = {};
  options.read_only = 1;
  EXPECT_EQ(open(), BUFMAP_E_NOT_FOUND);
  EXPECT_FALSE(std::filesystem::exists(path));
  options = {};
  EXPECT_EQ(open(), BUFMAP_OK);
  bufmap_file_storage_close(&storage);
}

TEST_F(Transfers, TheExtremeTagsHaveFilesOfTheirOwn) {
  const Letters files(path);
  constexpr std::uint32_t kMost = ~std::uint32_t{0};
  ASSERT_EQ(files.put({kMost, kMost, kMost, INT32_MIN, 0}, 'a'), Status::ok);
  const std::string name = path + "/4294967295_4294967295_4294967295_-2147483648";
  EXPECT_TRUE(std::filesystem::exists(name));
  ASSERT_EQ(files->drop(Range::database(kMost)), Status::ok);
  EXPECT_FALSE(std::filesystem::exists(name));
}

}  // namespace
}  // namespace bufmap::test
