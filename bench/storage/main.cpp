// Cold reads and scattered writes with direct I/O, one at a time and in flight, beside fio.
#include <bufmap/read_stream.hpp>
#ifdef BUFMAP_HAVE_URING
#include <bufmap/uring.hpp>
#endif

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "calls.hpp"
#include "harness/memory.hpp"
#include "harness/suite.hpp"
#include "harness/temp_directory.hpp"

namespace bufmap::bench {
namespace {

constexpr std::uint32_t kPageBytes = 8192;
constexpr BufferPool::Config kPool{.buffers = 8192, .max_clients = 1, .page_size = kPageBytes};

constexpr Tag tag_of(std::uint32_t block) { return {1, 1, 1, 0, block}; }

// One fork, each of whose pages starts with its block number.
class Relation {
 public:
  Relation(const std::string& parent, std::uint32_t blocks)
      : directory_(parent),
        files_(require(FileStorage::open(directory_.c_str(), kPageBytes, {.direct_io = true}),
                       "open the files")),
        blocks_(blocks) {
    // The pages are not zeros, which a virtual disk might serve without storing them.
    std::memset(memory_.data(), 0x5a, memory_.size());
    const FileStorage buffered = require(FileStorage::open(directory_.c_str(), kPageBytes), "open");
    const Storage& writer = buffered;
    for (Tag tag = tag_of(0); tag.block < blocks; ++tag.block) {
      std::memcpy(memory_.data(), &tag.block, sizeof tag.block);
      require(Status{writer.write(writer.context, &tag, memory_.data())}, "write the file");
    }
    require(Status{writer.sync(writer.context)}, "sync the file");
  }

  const char* directory() const { return directory_.c_str(); }
  const Storage& files() const { return files_; }
  std::uint32_t blocks() const { return blocks_; }
  // So that no round pays for what the last has left in the disk's cache.
  void sync() const {
    const int file = open((directory_ / "1_1_1_0").c_str(), O_RDONLY);
    require(fsync(file) == 0 && close(file) == 0 ? Status::ok : Status::sync_failed,
            "sync the file");
  }
  std::byte* scratch() { return memory_.span().data(); }  // While there is no pool.
  BufferPool empty_pool() { return require(BufferPool::create(memory_.span(), kPool), "create"); }

 private:
  TempDirectory directory_;
  FileStorage files_;
  Mapping memory_{*BufferPool::bytes(kPool)};
  std::uint32_t blocks_;
};

enum class Order { sequential, random };
enum class Reader { single_gets, stream, uring_stream };

// Names every block once, and then starts again.
class Blocks {
 public:
  Blocks(std::uint32_t count, Order order, unsigned seed) : blocks_(count) {
    std::iota(blocks_.begin(), blocks_.end(), 0U);
    if (order == Order::random) {
      std::ranges::shuffle(blocks_, std::mt19937(seed));
    }
  }
  Tag next() { return tag_of(blocks_[named_++ % blocks_.size()]); }

 private:
  std::vector<std::uint32_t> blocks_;
  std::size_t named_ = 0;
};

bool holds(const Result<BufferPool::Page>& page, const Tag& tag) {
  return page && std::memcmp(page->data().data(), &tag.block, sizeof tag.block) == 0;
}

Storage storage_of(const Relation& relation, [[maybe_unused]] bool on_uring) {
#ifdef BUFMAP_HAVE_URING
  if (on_uring) {
    return require(uring::make_storage(relation.files()), "io_uring");
  }
#endif
  return relation.files();
}

void read_pages(Relation& relation, Order order, Reader reader, unsigned depth, Round& round) {
  const BufferPool pool = relation.empty_pool();
  const Storage storage = storage_of(relation, reader == Reader::uring_stream);
  round.measure([&](Client& timer) {
    BufferPool::Client client = require(pool.attach(storage), "attach");
    Blocks blocks(relation.blocks(), order, round.plan().number);
    if (reader == Reader::single_gets) {
      timer.run([&] {
        const Tag tag = blocks.next();
        return holds(client.get_shared(tag), tag);
      });
      return;
    }
    BufferPool::ReadStream stream = require(client.open_stream(depth), "open a stream");
    for (unsigned i = 0; i < depth * BUFMAP_MAX_JOINED_PAGES; ++i) {
      require(stream.add(blocks.next()), "name a block");
    }
    timer.run([&] {
      const std::optional<Tag> tag = stream.peek();
      return tag && stream.add(blocks.next()) == Status::ok && holds(stream.next_shared(), *tag);
    });
  });
  const BufferPool::Stats stats = pool.stats();
  round.set("hit_rate",
            static_cast<double>(stats.hits) / static_cast<double>(stats.hits + stats.reads));
}

bool replace(BufferPool::Client& client, const Tag& tag) {
  Result<BufferPool::Page> page = client.get_zeroed(tag);
  if (page) {
    std::ranges::fill(page->modify(), std::byte{0x5a});
  }
  return page.ok();
}

// Each page is replaced whole in a pool that is full of dirty ones, so it costs a victim's write.
void write_victims(Relation& relation, bool on_uring, Round& round) {
  const BufferPool pool = relation.empty_pool();
  round.measure([&](Client& timer) {
    BufferPool::Client client = require(pool.attach(storage_of(relation, on_uring)), "attach");
    Blocks blocks(relation.blocks(), Order::random, round.plan().number);
    while (pool.stats().writes == 0 && replace(client, blocks.next())) {
    }
    timer.run([&] { return replace(client, blocks.next()); });
  });
}

// Only even blocks are dirty, so that no two share a write. Like fio, it does not sync.
void write_by_flush(Relation& relation, Round& round) {
  const BufferPool pool = relation.empty_pool();
  BufferPool::Client client = require(pool.attach(storage_of(relation, true)), "attach");
  Blocks blocks(relation.blocks() / 2, Order::random, round.plan().number);
  const std::uint32_t pages = std::min<std::uint32_t>(relation.blocks(), kPool.buffers) / 2;
  std::chrono::duration<double> spent{};
  for (std::uint64_t written = 0; spent.count() < round.plan().seconds;) {
    for (std::uint32_t i = 0; i < pages; ++i) {
      require(replace(client, tag_of(blocks.next().block * 2)) ? Status::ok : Status::write_failed,
              "dirty a page");
    }
    const std::uint64_t before = pool.stats().writes;
    const Clock::time_point start = Clock::now();
    require(client.flush(Range::fork(tag_of(0)), BufferPool::Sync::none), "flush");
    spent += Clock::now() - start;
    written += pool.stats().writes - before;
    round.set_rate(static_cast<double>(written) / spent.count());
  }
}

// The storage's queue alone, which is kept `depth` writes deep.
void write_queued(Relation& relation, unsigned depth, Round& round) {
  const Storage storage = storage_of(relation, true);
  const StorageExtensions& calls = *storage.extensions;
  std::memset(relation.scratch(), 0x5a, std::size_t{depth} * kPageBytes);
  round.measure([&](Client& timer) {
    Blocks blocks(relation.blocks(), Order::random, round.plan().number);
    std::vector<const void*> pages(depth);
    void* queue = nullptr;
    require(Status{calls.open_queue(storage.context, depth, &queue)}, "open a queue");
    const auto start = [&](std::uint32_t ticket) {
      const Tag tag = blocks.next();
      pages[ticket] = relation.scratch() + std::size_t{ticket} * kPageBytes;
      return Status{calls.start_write(queue, ticket, &tag, &pages[ticket], 1)};
    };
    std::uint32_t ticket = 0;
    for (unsigned i = 0; i < depth; ++i) {
      require(start(i), "start a write");
    }
    timer.run([&] {
      return calls.finish_read(queue, 1, &ticket) == BUFMAP_OK && start(ticket) == Status::ok;
    });
    for (unsigned i = 0; i < depth; ++i) {
      require(Status{calls.finish_read(queue, 1, &ticket)}, "finish a write");
    }
    calls.close_queue(queue);
  });
}

// The output of a shell command, or nothing if it fails.
std::string output_of(const std::string& command) {
  FILE* pipe = popen(command.c_str(), "r");
  std::string output;
  for (std::array<char, 4096> part{};
       pipe != nullptr && std::fgets(part.data(), part.size(), pipe) != nullptr;) {
    output += part.data();
  }
  return pipe != nullptr && pclose(pipe) == 0 ? output : std::string();
}

// Its reads are as long as a stream's.
void run_fio(const Relation& relation, const std::string& load, unsigned depth, Round& round) {
  const unsigned pages = load == "read" ? BUFMAP_MAX_JOINED_PAGES : 1;
  setenv("BUFMAP_FIO_DIRECTORY", relation.directory(), 1);  // So that the path needs no quoting.
  const std::string milliseconds = std::to_string(std::lround(round.plan().seconds * 1000));
  const std::string line = output_of(
      "cd \"$BUFMAP_FIO_DIRECTORY\" && fio --name=load --filename=1_1_1_0 --direct=1 "
      "--ioengine=io_uring --time_based --output-format=terse --terse-version=3 "
      "--bs=" +
      std::to_string(pages * kPageBytes) + " --rw=" + load + " --iodepth=" + std::to_string(depth) +
      " --runtime=" + milliseconds + "ms" + " | cut -d';' -f" +
      (load == "randwrite" ? "49" : "8"));  // Transfers a second.
  double rate = 0;
  if (std::sscanf(line.c_str(), "%lf", &rate) != 1 || rate <= 0) {
    throw std::runtime_error("fio failed");
  }
  round.set_rate(rate * pages);
}

// Why io_uring cannot be measured, or null.
const char* lack_of_uring([[maybe_unused]] const Storage& files) {
#ifdef BUFMAP_HAVE_URING
  const Status status = uring::make_storage(files).status();
  return status == Status::ok ? nullptr : message(status);
#else
  return "this was built without BUFMAP_BUILD_URING";
#endif
}

void storage_suite(Suite& suite) {
  std::string parent = std::filesystem::temp_directory_path();
  std::uint64_t bytes = std::uint64_t{2} << 30;
  std::vector<unsigned> depths{1, 4, 16, 32};
  suite.options().text("--directory", parent, "Where the file is made");
  suite.options().number("--bytes", bytes, "The size of the file", 1 << 20, 1e12);
  suite.options().numbers("--depths", depths, "How many transfers are in flight", 1,
                          BufferPool::ReadStream::kMaxDepth);
  suite.parse();
  if (suite.quick()) {
    bytes = suite.options().given("--bytes") ? bytes : 512 << 20;
    depths = suite.options().given("--depths") ? depths : std::vector{32U};
  }

  Relation relation(parent, static_cast<std::uint32_t>(bytes / kPageBytes));
  const char* const no_uring = lack_of_uring(relation.files());
  const bool has_fio = !output_of("command -v fio").empty();
  suite.note("Direct I/O bypasses this kernel's cache, but not a disk's or a hypervisor's.");
  if (no_uring != nullptr || !has_fio) {
    suite.note(no_uring != nullptr ? std::string("No io_uring: ") + no_uring : "fio was not found");
  }

  for (const Order order : {Order::sequential, Order::random}) {
    const bool is_scan = order == Order::sequential;
    const Experiment experiment{
        .name = is_scan ? "scan" : "random",
        .description = std::string("One client reads uncached pages of 8 KiB ") +
                       (is_scan ? "in file order" : "in random order"),
        .unit = "pages/s",
        .x_axis = "depth",
        .seconds = 0.3};
    for (const unsigned depth : depths) {
      const auto add = [&](const char* name, Role role, Reader reader) {
        suite.add(experiment,
                  {name, role, 1, depth, Source::measured, [=, &relation](Round& round) {
                     read_pages(relation, order, reader, depth, round);
                   }});
      };
      add("single_gets", Role::baseline, Reader::single_gets);
      add("stream", Role::ours, Reader::stream);
      if (no_uring == nullptr) {
        add("uring_stream", Role::ours, Reader::uring_stream);
      }
      if (no_uring == nullptr && has_fio) {
        suite.add(experiment, {"fio", Role::reference, 1, depth, Source::measured,
                               [=, &relation](Round& round) {
                                 run_fio(relation, is_scan ? "read" : "randread", depth, round);
                               }});
      }
    }
  }
  // These come after the reads, whose pages they overwrite.
  const Experiment writes{.name = "write",
                          .description = "One client writes pages of 8 KiB in random order",
                          .unit = "pages/s",
                          .x_axis = "depth",
                          .seconds = 0.3};
  for (const unsigned depth : depths) {
    const auto add = [&](const char* name, Role role, const auto& run) {
      suite.add(writes, {name, role, 1, depth, Source::measured, [run, &relation](Round& round) {
                           relation.sync();
                           run(round);
                         }});
    };
    add("single_victims", Role::baseline,
        [&](Round& round) { write_victims(relation, false, round); });
    if (no_uring == nullptr) {
      add("uring_victims", Role::ours, [&](Round& round) { write_victims(relation, true, round); });
      add("uring_flush", Role::ours, [&](Round& round) { write_by_flush(relation, round); });
      add("uring_queue", Role::ours,
          [&, depth](Round& round) { write_queued(relation, depth, round); });
    }
    if (no_uring == nullptr && has_fio) {
      add("fio", Role::reference,
          [&, depth](Round& round) { run_fio(relation, "randwrite", depth, round); });
    }
  }
  add_single_calls(suite, parent);
  suite.run();
}

}  // namespace
}  // namespace bufmap::bench

int main(int argc, char** argv) {
  return bufmap::bench::run_suite(
      argc, argv, "storage", "Reads, writes and extensions of files, beside fio and system calls.",
      bufmap::bench::storage_suite);
}
