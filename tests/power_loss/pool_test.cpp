// Histories of a buffer pool on the file storage.
#include <bufmap/pool.hpp>
#include <bufmap/pool_io.hpp>
#include <bufmap/read_stream.hpp>

#include <gtest/gtest.h>

#include <optional>
#include <utility>

#include "power_loss/histories.hpp"
#include "support/printers.hpp"
#include "support/queued_storage.hpp"
#include "support/scale.hpp"

namespace bufmap::test {
namespace {

constexpr Tag kHistoryForks[] = {
    {1, 1, 1, 0, 0}, {1, 1, 1, 77, 0}, {1, 1, 2, 0, 0}, {1, 2, 3, 0, 0}, {2, 2, 4, 1, 0}};

Tag tag_named(PageName name) {
  Tag tag = kHistoryForks[name.file];
  tag.block = name.block;
  return tag;
}

// Two clients with a storage each, as two processes have. The pool and their caches of descriptors
// are so small that most steps evict. Each change is logged, with its version as its position.
class PoolWorkload : public Workload {
 public:
  template <std::uint32_t kSegmentBlocks>
  static std::unique_ptr<Workload> make(Segment& segment, const std::string& path,
                                        Promises& promises) {
    return std::make_unique<PoolWorkload>(segment, path, promises, kSegmentBlocks);
  }
  PoolWorkload(Segment& segment, std::string path, Promises& promises, std::uint32_t segment_blocks)
      : path_(std::move(path)),
        promises_(promises),
        options_{.open_files = 2, .segment_blocks = segment_blocks},
        pool_(*segment.place<BufferPool>(
            "pool", {.buffers = 4, .max_clients = 3, .page_size = kHistoryPageBytes})) {}

  Status open() override {
    for (Process& process : processes_) {
      if (!process.files) {
        Result<FileStorage> files = FileStorage::open(path_.c_str(), kHistoryPageBytes, options_);
        if (!files) {
          return files.status();
        }
        process.files.emplace(std::move(*files));
      }
      if (!process.client) {
        Result<BufferPool::Client> attached = pool_.attach(*process.files);
        if (!attached) {
          return attached.status();
        }
        process.client.emplace(std::move(*attached));
        EXPECT_EQ(process.client->set_hooks(log_hook()), Status::ok);
      }
    }
    if (!reader_) {
      queue_.emplace(processes_[0].files.value()).copy = QueuedStorage::Copy::at_start;
      queue_->queues_writes = true;
      Result<BufferPool::Client> attached = pool_.attach(queue_->storage());
      if (!attached) {
        return attached.status();
      }
      reader_.emplace(std::move(*attached));
      EXPECT_EQ(reader_->set_hooks(log_hook()), Status::ok);
    }
    return Status::ok;
  }

  void close() override {
    for (dice_.client = 0; dice_.client < std::size(processes_); ++dice_.client) {
      static_cast<void>(restart());
    }
  }

  // To cover a new call, add a member here. It tells `promises_` what a page may_hold() before the
  // call, and what it holds() after a success, and it must bear being repeated after a failure.
  Status step(const Dice& dice) override {
    using Self = PoolWorkload;
    static constexpr Status (Self::*kOperations[])() = {
        &Self::extend,   &Self::extend,         &Self::extend,     &Self::change,
        &Self::change,   &Self::change,         &Self::overwrite,  &Self::look,
        &Self::clean,    &Self::flush,          &Self::flush_fork, &Self::checkpoint,
        &Self::truncate, &Self::drop,           &Self::restart,    &Self::prefetch,
        &Self::stream,   &Self::write_in_queue, &Self::sync_fork};
    dice_ = dice;
    return (this->*kOperations[dice.operation % std::size(kOperations)])();
  }

  Status flush() override {
    const Status status = client().flush();
    if (status == Status::ok) {
      promises_.make_durable(promises_.now());
    }
    return status;
  }

  Status read(PageName name, PageImage& image) override {
    const Result<BufferPool::Page> page = client().get_shared(tag_named(name));
    if (page) {
      std::ranges::copy(page->data(), image.begin());
    }
    return page.status();
  }

  bool has_holes() const override { return false; }

 private:
  struct Process {
    std::optional<FileStorage> files;
    std::optional<BufferPool::Client> client;
  };

  Process& process() { return processes_[dice_.client % std::size(processes_)]; }
  BufferPool::Client& client() { return process().client.value(); }
  std::uint32_t file() const { return dice_.file % std::size(kHistoryForks); }
  std::uint32_t blocks() const {
    std::uint32_t count = 0;
    while (promises_.current({file(), count}) != kAbsent) {
      ++count;
    }
    return count;
  }
  // A page of the file, or the first that it lacks if it is empty.
  PageName some_page() const { return {file(), dice_.block % std::max(blocks(), 1U)}; }

  PoolHooks log_hook() {
    PoolHooks hooks{};
    hooks.context = &promises_;
    hooks.flush_log = [](void* promises, std::uint64_t position) -> int {
      static_cast<Promises*>(promises)->flushes_log_through(static_cast<Version>(position));
      return BUFMAP_OK;
    };
    return hooks;
  }

  void rewrite(PageName name, BufferPool::Page& page) {
    const Version version = promises_.new_version();
    fill_with(page.modify(), version);
    promises_.logs(version);
    page.set_log_position(static_cast<std::uint64_t>(version));
    promises_.holds(name, version);
  }

  Status extend() {
    const std::uint32_t first = blocks(), count = 1 + dice_.count % 3;
    for (std::uint32_t i = 0; i < count; ++i) {
      promises_.may_hold({file(), first + i}, kZeros);
    }
    BufferPool::Page pages[3];
    const Status status = client().extend(kHistoryForks[file()], {pages, count});
    for (std::uint32_t i = 0; i < count && status == Status::ok; ++i) {
      EXPECT_EQ(pages[i].tag().block, first + i);
      promises_.holds({file(), first + i}, kZeros);
      if (i != 1) {  // That one must stay zeros.
        rewrite({file(), first + i}, pages[i]);
      }
    }
    return status;
  }

  Status change() {
    if (blocks() == 0) {
      return extend();
    }
    Result<BufferPool::Page> page = client().get_exclusive(tag_named(some_page()));
    if (page) {
      EXPECT_EQ(version_in(page->data()), promises_.current(some_page()));
      rewrite(some_page(), *page);
    }
    return page.status();
  }

  Status overwrite() {
    if (blocks() == 0) {
      return extend();
    }
    Result<BufferPool::Page> page = client().get_zeroed(tag_named(some_page()));
    if (page) {
      rewrite(some_page(), *page);
    }
    return page.status();
  }

  // Reads a whole fork, and so evicts.
  Status look() {
    for (PageName name{file(), 0};; ++name.block) {
      PageImage page{};
      const Status status = read(name, page);
      if (status != Status::ok) {
        return status == Status::no_such_page && name.block == blocks() ? Status::ok : status;
      }
      EXPECT_EQ(version_in(page), promises_.current(name));
    }
  }

  // The read stays in flight, and goes stale, while later steps change or drop its page.
  Status prefetch() { return reader_.value().prefetch(tag_named(some_page())); }

  Status stream() {
    BufferPool::ReadStream stream = *reader_.value().open_stream();
    const std::uint32_t count = blocks();
    Status status = stream.add(kHistoryForks[file()], count);
    for (PageName name{file(), 0}; name.block < count && status == Status::ok; ++name.block) {
      const Result<BufferPool::Page> page = stream.next_shared();
      status = page.status();
      if (page) {
        EXPECT_EQ(version_in(page->data()), promises_.current(name));
      }
    }
    return status;
  }

  Status clean() { return client().clean(1 + dice_.count % 4).status(); }

  // It also makes durable the changes before the oldest position, in any fork.
  Status flush_fork() {
    const Result<std::uint64_t> oldest = client().oldest_log_position();
    const Status status =
        oldest ? client().flush(Range::fork(kHistoryForks[file()])) : oldest.status();
    if (status == Status::ok) {
      promises_.make_durable(promises_.now(), [&](PageName name) {
        const Version last = promises_.current(name);
        return name.file == file() ||
               (last > kZeros && (*oldest == 0 || std::cmp_less(last, *oldest)));
      });
    }
    return status;
  }

  Status write_in_queue() {
    return reader_.value().flush(Range::database(1), BufferPool::Sync::none);
  }

  // One client writes the fork, and another syncs only that.
  Status sync_fork() {
    const Range fork = Range::fork(kHistoryForks[file()]);
    Status status = reader_.value().flush(fork, BufferPool::Sync::none);
    status = status == Status::ok ? client().flush(fork, BufferPool::Sync::range) : status;
    if (status == Status::ok) {
      promises_.make_durable(promises_.now(), [&](PageName name) { return name.file == file(); });
    }
    return status;
  }

  // One step of a checkpoint, so that other operations come between its steps.
  Status checkpoint() {
    if (!checkpoint_) {
      Result<BufferPool::Checkpoint> begun = processes_[0].client.value().begin_checkpoint();
      if (!begun) {
        return begun.status();
      }
      checkpoint_.emplace(std::move(*begun));
      checkpoint_began_ = promises_.now();
    }
    const Result<std::size_t> remaining = checkpoint_->step(1 + dice_.count % 4);
    if (remaining && *remaining == 0) {
      promises_.make_durable(checkpoint_began_);
      checkpoint_.reset();
    }
    return remaining.status();
  }

  Status drop_range(const Range& range) {
    std::vector<PageName> dropped = promises_.pages();
    std::erase_if(dropped, [&](PageName name) {
      return !range.contains(tag_named(name)) || promises_.current(name) == kAbsent;
    });
    for (const PageName name : dropped) {
      promises_.may_hold(name, kZeros);
      promises_.may_hold(name, kAbsent);
    }
    const Status status = client().drop(range);
    for (const PageName name : dropped) {
      if (status == Status::ok) {
        promises_.holds(name, kAbsent);
      }
    }
    return status;
  }

  Status truncate() { return drop_range(Range::blocks(tag_named(some_page()))); }

  Status drop() {
    const Tag& fork = kHistoryForks[file()];
    const Range ranges[] = {Range::fork(fork), Range::relation(fork),
                            Range::database(fork.database)};
    return drop_range(ranges[dice_.count % std::size(ranges)]);
  }

  // One process ends without a flush, and open() starts another.
  Status restart() {
    checkpoint_.reset();
    reader_.reset();
    process().client.reset();
    process().files.reset();
    return Status::ok;
  }

  const std::string path_;
  Promises& promises_;
  const FileStorageOptions options_;
  const BufferPool pool_;
  Dice dice_{};
  Process processes_[2];
  std::optional<QueuedStorage> queue_;  // Over the first process's files.
  std::optional<BufferPool::Client> reader_;
  std::optional<BufferPool::Checkpoint> checkpoint_;
  Promises::Time checkpoint_began_ = 0;
};

TEST(PoolPowerLoss, KeepsWhatWasFlushed) {
  cut_power_at_every_call(PoolWorkload::make<0>, scaled(8));
}

TEST(PoolPowerLoss, KeepsItInSegmentsToo) {
  cut_power_at_every_call(PoolWorkload::make<2>, scaled(3));
}

TEST(PoolPowerLoss, NeverMixesWithABackup) { restore_every_backup(PoolWorkload::make<0>); }

TEST(PoolPowerLoss, OutlastsABootAfterACleanClose) {
  reboot_after_every_step(PoolWorkload::make<0>);
}

class PoolFileFault : public testing::TestWithParam<int> {};

TEST_P(PoolFileFault, LosesNothing) {
  fail_every_call(PoolWorkload::make<0>, scaled(3), GetParam());
}

INSTANTIATE_TEST_SUITE_P(, PoolFileFault, testing::ValuesIn(kFileFaults),
                         [](const auto& fault) { return name_of_fault(fault.param); });

}  // namespace
}  // namespace bufmap::test
