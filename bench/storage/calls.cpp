#include "calls.hpp"

#include <bufmap/pool.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "harness/memory.hpp"
#include "harness/temp_directory.hpp"

namespace bufmap::bench {
namespace {

constexpr std::uint32_t kBytes = 8192, kForks = 4, kNewPages = 16384, kCachedPages = 256;

class PlainFile {
 public:
  explicit PlainFile(const std::string& path) : fd_(open(path.c_str(), O_RDWR | O_CREAT, 0600)) {}
  PlainFile(const PlainFile&) = delete;
  PlainFile& operator=(const PlainFile&) = delete;
  ~PlainFile() { close(fd_); }

  bool read(std::uint32_t block, char* page) const {
    return pread(fd_, page, kBytes, off_t{block} * kBytes) == kBytes;
  }
  bool write(std::uint32_t block, const char* page) const {
    return pwrite(fd_, page, kBytes, off_t{block} * kBytes) == kBytes;
  }

 private:
  int fd_;
};

void read_cached(const std::string& parent, bool is_plain, Round& round) {
  const TempDirectory directory(parent);
  const FileStorage files = require(FileStorage::open(directory.c_str(), kBytes), "open the files");
  const Storage& storage = files;
  std::vector<char> page(kBytes);
  Tag tag{1, 1, 1, 0, 0};
  for (; tag.block < kCachedPages; ++tag.block) {
    require(Status{storage.write(storage.context, &tag, page.data())}, "write the file");
  }
  const PlainFile plain(directory / "1_1_1_0");
  round.measure([&](Client& timer) {
    timer.run([&] {
      tag.block = (tag.block + 97) % kCachedPages;
      return is_plain ? plain.read(tag.block, page.data())
                      : storage.read(storage.context, &tag, page.data()) == BUFMAP_OK;
    });
  });
}

// Times `bool add(fork, block)` as the forks grow in turn from nothing.
template <class Add>
void time_growth(Round& round, Add add) {
  const Clock::time_point start = Clock::now();
  for (std::uint32_t page = 0; page < kNewPages; ++page) {
    if (!add(page % kForks, page / kForks)) {
      throw std::runtime_error("a page could not be added");
    }
  }
  round.set_rate(kNewPages / std::chrono::duration<double>(Clock::now() - start).count());
}

void append_plainly(const std::string& parent, Round& round) {
  const TempDirectory directory(parent);
  const PlainFile files[kForks] = {PlainFile(directory / "0"), PlainFile(directory / "1"),
                                   PlainFile(directory / "2"), PlainFile(directory / "3")};
  const std::vector<char> page(kBytes);
  time_growth(round, [&](std::uint32_t fork, std::uint32_t block) {
    return files[fork].write(block, page.data());
  });
}

// The pool has room for all the new pages, so it writes none. A first page takes the syncs with
// which a pool begins to change a directory.
void extend_forks(const std::string& parent, bool direct_io, Round& round) {
  constexpr BufferPool::Config kRoomy{
      .buffers = kNewPages + 64, .max_clients = 1, .page_size = kBytes};
  const TempDirectory directory(parent);
  const FileStorage files = require(
      FileStorage::open(directory.c_str(), kBytes, {.direct_io = direct_io}), "open the files");
  Mapping memory(*BufferPool::bytes(kRoomy));
  std::memset(memory.data(), 0, memory.size());
  const BufferPool pool = require(BufferPool::create(memory.span(), kRoomy), "create");
  BufferPool::Client client = require(pool.attach(files), "attach");
  require(client.extend({1, 1, kForks, 0, 0}).status(), "extend");
  time_growth(round, [&](std::uint32_t fork, std::uint32_t block) {
    const Result<BufferPool::Page> page = client.extend({1, 1, fork, 0, 0});
    return page && page->tag().block == block;
  });
}

}  // namespace

void add_single_calls(Suite& suite, const std::string& parent) {
  const Experiment cached{
      .name = "cached",
      .description = "One client reads pages of 8 KiB that the kernel has cached",
      .unit = "pages/s",
      .seconds = 0.1};
  const Experiment growth{.name = "extend",
                          .description = "Four files grow in turn to 32 MiB, by a page of 8 KiB",
                          .unit = "pages/s",
                          .seconds = 0.1};
  const auto add = [&](const Experiment& experiment, const char* name, Role role, const auto& run) {
    suite.add(experiment, {name, role, 1, 1, Source::measured, run});
  };
  add(cached, "pread", Role::baseline, [=](Round& round) { read_cached(parent, true, round); });
  add(cached, "read", Role::ours, [=](Round& round) { read_cached(parent, false, round); });
  add(growth, "append", Role::baseline, [=](Round& round) { append_plainly(parent, round); });
  add(growth, "extend", Role::ours, [=](Round& round) { extend_forks(parent, false, round); });
  add(growth, "extend_direct", Role::ours,
      [=](Round& round) { extend_forks(parent, true, round); });
}

}  // namespace bufmap::bench
