// A file storage whose pages are each filled with one letter.
#pragma once

#include <bufmap/pool.hpp>
#include <bufmap/segment.hpp>
#include <bufmap/storage.hpp>

#include <gtest/gtest.h>

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "storage/file_storage.hpp"
#include "support/clients.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {

inline constexpr std::size_t kLetterPage = 512;
inline constexpr BufferPool::Config kSmallPool{
    .buffers = 4, .max_clients = 4, .page_size = kLetterPage};

constexpr Tag page_at(std::uint32_t relation, std::uint32_t block = 0, std::int32_t fork = 0) {
  return {1, 2, relation, fork, block};
}

class Letters {
 public:
  explicit Letters(const std::string& path, const FileStorageOptions& options = {})
      : storage_(*FileStorage::open(path.c_str(), kLetterPage, options)) {}

  operator const Storage&() const { return storage_; }
  detail::ForkFiles* operator->() const { return detail::ForkFiles::of(storage_); }

  Status put(const Tag& tag, char letter) const {
    const std::string page(kLetterPage, letter);
    return (*this)->write(tag, std::as_bytes(std::span(page)));
  }

  // The page's letter, or the message of the error.
  std::string get(const Tag& tag) const {
    std::string page(kLetterPage, '?');
    const Status status = (*this)->read(tag, std::as_writable_bytes(std::span(page)));
    if (status != Status::ok) {
      return message(status);
    }
    return page == std::string(kLetterPage, page[0]) ? page.substr(0, 1) : "torn";
  }

 private:
  FileStorage storage_;
};

inline Status change(BufferPool::Client& client, const Tag& tag, char letter) {
  Result<BufferPool::Page> page = client.get_exclusive(tag);
  if (page) {
    std::ranges::fill(page->modify(), static_cast<std::byte>(letter));
  }
  return page.status();
}

// Runs `body` in a child that is `user`. Only root can.
template <class Body>
void run_as(uid_t user, Body body) {
  run_processes(1, [&](unsigned) {
    ASSERT_TRUE(setgid(user) == 0 && setuid(user) == 0);
    body();
  });
}

// Runs `body` in a child that works in `home`, after the shell command `mount` has put a file
// system on its subdirectory "disk". The mount goes with the child. The test is skipped if it
// fails.
template <class Body>
void run_on_own_mount(const TempDirectory& home, const std::string& mount, Body body) {
  constexpr int kCannotMount = 77;
  const std::string script = "(mount --make-rprivate / && mkdir disk && " + mount + ") >log 2>&1";
  Child child([&] {
    if (chdir(home.c_str()) != 0 || unshare(CLONE_NEWNS) != 0 || std::system(script.c_str()) != 0) {
      _exit(kCannotMount);
    }
    body();
  });
  const int end = child.wait();
  if (WIFEXITED(end) && WEXITSTATUS(end) == kCannotMount) {
    GTEST_SKIP() << "it needs root, and to be able to run: " << mount;
  }
  EXPECT_EQ(end, 0);
}

class StorageTest : public testing::Test {
 protected:
  static std::ptrdiff_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  }

  // The library's own waits take ten seconds.
  detail::Private<detail::DataDirectory> open_impatiently() const {
    const FileNames none{nullptr, nullptr,
                         [](void*, const char*, Tag*, std::uint32_t*) { return 0; }};
    return *detail::DataDirectory::open(path.c_str(), {"relations", kLetterPage, none, false, true,
                                                       false, std::chrono::milliseconds(5), 1});
  }

  TempDirectory home;
  const std::string path = home / "data";
  FileFaults faults;  // It also puts back the calls that a test replaces.
};

}  // namespace bufmap::test
