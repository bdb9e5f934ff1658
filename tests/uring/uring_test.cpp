// The storage on io_uring, against the kernel. tests/pool has the pool's side of a queue.
#include <bufmap/process.hpp>
#include <bufmap/read_stream.hpp>
#include <bufmap/uring.hpp>

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "os/errors.hpp"
#include "pool/fixture.hpp"
#include "support/clients.hpp"

namespace bufmap::test {
namespace {

// Makes one system call of this process fail from now on, as a container's filter does.
void deny(std::uint32_t call, std::uint32_t error) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{std::size(steps), steps};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

using UringRefusal = PoolTest;

TEST_F(UringRefusal, ADenialHasItsOwnStatus) {
  for (const int error : {EPERM, ENOSYS}) {
    EXPECT_TRUE(Child([&] {
                  deny(SYS_io_uring_setup, static_cast<std::uint32_t>(error));
                  EXPECT_EQ(uring::make_storage(files).status(), Status::uring_unavailable);
                  EXPECT_EQ(errno, error);
                }).succeeded());
  }
}

TEST_F(UringRefusal, OnlyAFileStorageWillDo) {
  Storage changed = files, result{};
  changed.read = make_storage(hooks).read;
  EXPECT_EQ(bufmap_uring_storage(&changed, &result), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(result.context, nullptr);
  EXPECT_EQ(uring::make_storage(make_storage(hooks)).status(), Status::bad_option);
  EXPECT_EQ(bufmap_uring_storage(nullptr, &result), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_uring_storage(&changed, nullptr), BUFMAP_E_NULL_ARGUMENT);
}

class Uring : public PoolTest {
 protected:
  static constexpr std::uint32_t kBlocks = 600;

  void SetUp() override {
    // The kernel is asked directly, so that a fault of ours cannot pass for a denial.
    io_uring_params parameters{};
    if (const detail::File ring(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters)));
        !ring.is_open()) {
      GTEST_SKIP() << "this system denies io_uring";
    }
    make_relation(kBlocks);
    start(512);
  }

  PoolClient attach_to(const Storage& plain) { return *pool().attach(*uring::make_storage(plain)); }

  static void expect_scan(PoolClient& client, std::uint32_t stride) {
    BufferPool::ReadStream stream = *client.open_stream(BufferPool::ReadStream::kMaxDepth);
    for (std::uint32_t i = 0; i < kBlocks; ++i) {
      ASSERT_EQ(stream.add(block(i * stride % kBlocks)), Status::ok);
    }
    while (const std::optional<Tag> tag = stream.peek()) {
      ASSERT_EQ(value_in(stream.next_shared()->data(), *tag), 0U) << "block " << tag->block;
    }
  }
};

TEST_F(Uring, EveryReadGoesThroughTheRing) {
  for (const std::uint32_t stride : {1U, 7U}) {
    start(512);
    PoolClient client = attach_to(files);
    const FileFaults faults;
    expect_scan(client, stride);
    EXPECT_EQ(faults.read.count, 0);
    EXPECT_EQ(stats().reads, kBlocks);
  }
}

TEST_F(Uring, ItReadsWithDirectIo) {
  const auto direct = FileStorage::open(directory.c_str(), kPageSize, {.direct_io = true});
  if (direct.status() == Status::no_direct_io) {
    GTEST_SKIP() << message(direct.status());
  }
  PoolClient client = attach_to(*direct);
  const FileFaults faults;
  expect_scan(client, 7);
  EXPECT_EQ(faults.read.count, 0);
}

TEST_F(Uring, APrefetchArrivesWithNoWait) {
  PoolClient client = attach_to(files);
  ASSERT_EQ(client.prefetch(block(5), 10), Status::ok);
  await([&] { return client.try_get(block(14)).ok(); });
  EXPECT_EQ(value_of(client, block(5)), 0U);
  EXPECT_EQ(stats().reads, 10U);
}

TEST_F(Uring, AnEventLoopPollsForItsReads) {
  PoolClient client = attach_to(files);
  ASSERT_EQ(client.prefetch(block(0), 100), Status::ok);
  ASSERT_GE(client.poll_reads()->descriptor, 0);
  for (auto reads = *client.poll_reads(); reads.count != 0; reads = *client.poll_reads()) {
    pollfd ready{reads.descriptor, POLLIN, 0};
    ASSERT_EQ(detail::uninterrupted([&] { return poll(&ready, 1, -1); }), 1);
  }
  EXPECT_EQ(stats().used, 100U);
}

TEST_F(Uring, AShortReadAndAMissingFileGetTheirUsualErrors) {
  std::filesystem::resize_file(directory / "1_2_7_0", 2 * kPageSize + 100);
  PoolClient client = attach_to(files);
  BufferPool::ReadStream stream = *client.open_stream();
  ASSERT_EQ(stream.add(block(1), 3), Status::ok);
  ASSERT_EQ(stream.add(block(0, 99)), Status::ok);
  EXPECT_EQ(value_in(stream.next_shared()->data(), block(1)), 0U);
  EXPECT_EQ(stream.next().status(), Status::short_read);
  EXPECT_EQ(stream.next().status(), Status::no_such_page);
  EXPECT_EQ(stream.next().status(), Status::no_such_page);
}

TEST_F(Uring, ItReadsTheFileThatAnotherProcessMadeAnew) {
  PoolClient client = attach_to(files);
  expect_scan(client, 1);
  EXPECT_TRUE(Child([&] {
                PoolClient other = attach_to(files);
                ASSERT_EQ(other.drop(Range::relation(block(0))), Status::ok);
                put(other.extend(block(0))->modify(), block(0), 9);
                ASSERT_EQ(other.flush(), Status::ok);
                ASSERT_EQ(other.resize(1), Status::ok);
                ASSERT_TRUE(other.extend(block(0, 8)));  // This pushes the page out.
                ASSERT_EQ(other.resize(512), Status::ok);
              }).succeeded());
  ASSERT_EQ(client.try_get(block(0)).status(), Status::not_cached);
  ASSERT_EQ(client.prefetch(block(0)), Status::ok);
  EXPECT_EQ(value_of(client, block(0)), 9U);
}

// A forked child keeps the ring alive, as a slow disk would, through copies of its descriptor.
TEST_F(Uring, ADeadClientsBuffersComeBackOnceItsRingHasGone) {
  const Shared<std::atomic<bool>> ring_may_go;
  Child([&] {
    PoolClient doomed = attach_to(files);
    ASSERT_EQ(doomed.prefetch(block(5), 10), Status::ok);
    for (int fd = 3; fd < 64; ++fd) {
      fcntl(fd, F_DUPFD, 64);
    }
    if (fork() == 0) {
      await([&] { return ring_may_go->load(); });
      _exit(0);
    }
    raise(SIGKILL);
  }).wait();
  EXPECT_EQ(*pool().recover(), 1U);
  const auto pins_after_a_scan = [&] {
    PoolClient client = attach_to(files);
    expect_scan(client, 1);
    return stats().pins;
  };
  EXPECT_EQ(pins_after_a_scan(), 10U);
  *ring_may_go = true;
  await([&] { return pins_after_a_scan() == 0; });
}

TEST_F(Uring, APlainStorageSeesADeadRingGoThoughAForkedChildLives) {
  const Shared<std::atomic<std::uint64_t>> owner;
  const Storage& plain = files;
  const auto has_queue = [&] { return plain.extensions->has_queue(plain.context, *owner); };
  Child([&] {
    PoolClient doomed = attach_to(files);
    ASSERT_EQ(doomed.prefetch(block(5), 10), Status::ok);
    *owner = process_id();
    EXPECT_EQ(has_queue(), 1);
    if (fork() == 0) {
      await([&] { return *owner == 0; });
      _exit(0);
    }
    raise(SIGKILL);
  }).wait();
  await([&] { return has_queue() == 0; });
  *owner = 0;
}

TEST_F(Uring, AStreamGoesOnWhenTheKernelRefusesItsReads) {
  EXPECT_TRUE(Child([&] {
                PoolClient client = attach_to(files);
                deny(SYS_io_uring_enter, EAGAIN);
                expect_scan(client, 7);
              }).succeeded());
}

TEST_F(Uring, AClientThatCanGetNoRingReadsWithoutOne) {
  EXPECT_TRUE(Child([&] {
                PoolClient client = attach_to(files);
                deny(SYS_io_uring_setup, EMFILE);
                expect_scan(client, 7);
              }).succeeded());
}

TEST_F(Uring, AReadInFlightKeepsNoFileOpen) {
  constexpr std::uint32_t kFiles = 40;
  for (std::uint32_t relation = 100; relation < 100 + kFiles; ++relation) {
    std::filesystem::create_hard_link(
        directory / "1_2_7_0", directory / ("1_2_" + std::to_string(relation) + "_0").c_str());
  }
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const FileStorage few = *FileStorage::open(directory.c_str(), kPageSize, {.open_files = 2});
  PoolClient client = attach_to(few);
  BufferPool::ReadStream stream = *client.open_stream(kFiles);
  const auto before = descriptors();
  for (std::uint32_t i = 0; i < kFiles; ++i) {
    ASSERT_EQ(stream.add(block(i, 100 + i)), Status::ok);
  }
  const FileFaults faults;
  for (std::uint32_t i = 0; i < kFiles; ++i) {
    ASSERT_EQ(value_in(stream.next_shared()->data(), block(i)), 0U);
    ASSERT_LE(descriptors(), before + 2);
  }
  EXPECT_EQ(faults.read.count, 0);
}

TEST_F(Uring, ARingIsNeverOnAStandardDescriptor) {
  EXPECT_TRUE(Child([&] {
                PoolClient client = attach_to(files);
                close(STDIN_FILENO);
                ASSERT_EQ(client.prefetch(block(0)), Status::ok);
                EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), -1);
              }).succeeded());
}

// The queue alone, with direct I/O.
class UringWrites : public Uring {
 protected:
  static constexpr std::uint32_t kDepth = 32;

  void SetUp() override {
    Uring::SetUp();
    auto opened =
        FileStorage::open(directory.c_str(), kPageSize, {.open_files = 2, .direct_io = true});
    if (IsSkipped() || opened.status() == Status::no_direct_io) {
      GTEST_SKIP() << "it needs io_uring and direct I/O";
    }
    storage_ = *uring::make_storage(direct_.emplace(std::move(*opened)));
    attach_to(files);  // A pool's first attach would wait for the queue.
    open_queue();
  }
  void TearDown() override {
    if (queue != nullptr) {
      calls().close_queue(queue);
    }
  }

  const StorageExtensions& calls() const { return *storage_.extensions; }
  void open_queue() { ASSERT_EQ(calls().open_queue(storage_.context, kDepth, &queue), BUFMAP_OK); }
  int start_write(std::uint32_t ticket, const Tag& tag) {
    put(pages_[ticket], tag, 5);
    parts_[ticket] = pages_[ticket];
    return calls().start_write(queue, ticket, &tag, &parts_[ticket], 1);
  }
  // Each ticket below `count` must end once, with `result`.
  void finish(std::uint32_t count, int result) {
    std::uint64_t ended = 0;
    for (std::uint32_t i = 0, ticket = 0; i < count; ++i) {
      EXPECT_EQ(calls().finish_read(queue, 1, &ticket), result);
      ended |= std::uint64_t{1} << ticket;
    }
    EXPECT_EQ(ended, (std::uint64_t{1} << count) - 1);
  }
  int files_synced_by_another() {
    const FileFaults faults;
    const Storage& other = files;
    EXPECT_EQ(other.sync(other.context), BUFMAP_OK);
    return faults.sync.count;
  }

  void* queue = nullptr;

 private:
  alignas(4096) static inline std::byte pages_[kDepth][kPageSize];
  const void* parts_[kDepth] = {};
  std::optional<FileStorage> direct_;
  Storage storage_{};
};

TEST_F(UringWrites, AWriteIsLeftForTheFirstSyncAfterItsEnd) {
  files_synced_by_another();
  for (std::uint32_t i = 0; i < kDepth; ++i) {
    ASSERT_EQ(start_write(i, block(i * 7)), BUFMAP_OK);
  }
  EXPECT_EQ(files_synced_by_another(), 1);
  finish(kDepth, BUFMAP_OK);
  EXPECT_EQ(files_synced_by_another(), 1);
  PoolClient client = attach_to(files);
  for (std::uint32_t i = 0; i < kDepth * 7; ++i) {
    ASSERT_EQ(value_of(client, block(i)), i % 7 == 0 ? 5U : 0U);
  }
}

TEST_F(UringWrites, WritesThatTheKernelRefusesEndAsFailed) {
  EXPECT_TRUE(Child([&] {
                open_queue();  // A child may not use its parent's.
                deny(SYS_io_uring_enter, EAGAIN);
                for (int round = 0; round < 3; ++round) {
                  for (std::uint32_t i = 0; i < kDepth; ++i) {
                    ASSERT_EQ(start_write(i, block(i)), BUFMAP_OK);
                  }
                  finish(kDepth, BUFMAP_E_WRITE_FAILED);
                }
              }).succeeded());
}

// A forked child keeps the ring alive, as a slow disk would.
TEST_F(UringWrites, ANewPoolWaitsForADeadProcesssRing) {
  calls().close_queue(std::exchange(queue, nullptr));
  const Shared<std::atomic<bool>> has_ended;
  Child([&] {
    open_queue();
    ASSERT_GE(dup(calls().queue_descriptor(queue)), 0);
    if (fork() == 0) {
      usleep(200'000);
      *has_ended = true;
      _exit(0);
    }
    raise(SIGKILL);
  }).wait();
  Placed<BufferPool> fresh({.buffers = 4, .max_clients = 1, .page_size = kPageSize});
  EXPECT_TRUE(fresh->attach(files).ok());
  EXPECT_TRUE(*has_ended);
}

TEST_F(UringWrites, NoneIsQueuedPastOpenFilesOrWithoutDirectIo) {
  for (const char* name : {"1_2_8_0", "1_2_9_0"}) {
    std::filesystem::copy_file(directory / "1_2_7_0", directory / name);
  }
  ASSERT_EQ(start_write(0, block(0, 7)), BUFMAP_OK);
  ASSERT_EQ(start_write(1, block(0, 8)), BUFMAP_OK);
  EXPECT_EQ(start_write(2, block(0, 9)), BUFMAP_E_BUSY);
  finish(2, BUFMAP_OK);
  EXPECT_EQ(uring::make_storage(files)->extensions->start_write, nullptr);
}

TEST_F(UringWrites, TheDescriptorIsReadableWhileATransferHasEnded) {
  alignas(4096) static std::byte page[kPageSize];
  void* const part = page;
  const Tag tag = block(3);
  pollfd ready{calls().queue_descriptor(queue), POLLIN, 0};
  EXPECT_EQ(poll(&ready, 1, 0), 0);
  ASSERT_EQ(calls().start_read(queue, 0, &tag, &part, 1), BUFMAP_OK);
  ASSERT_EQ(detail::uninterrupted([&] { return poll(&ready, 1, -1); }), 1);
  std::uint32_t ticket = 1;
  EXPECT_EQ(calls().finish_read(queue, 0, &ticket), BUFMAP_OK);
  EXPECT_EQ(poll(&ready, 1, 0), 0);
}

}  // namespace
}  // namespace bufmap::test
