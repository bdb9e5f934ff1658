// A file system under the file layer that knows what is durable.
//
// Real files stand for the page cache. Beside them it keeps what was synced, and the changes since:
// data, sizes and names apart. A power failure keeps, loses or tears each change by itself, and a
// failed sync discards the file's unsynced data for good, as Linux does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "os/file.hpp"

namespace bufmap::test {

inline constexpr std::size_t kSectorBytes = 128;  // A write tears between these.

// The files of a directory after a power failure.
struct DiskImage {
  // Makes `path` hold these files and no others.
  void restore(const std::string& path) const;

  bool has_directory = false;
  std::map<std::string, std::string> files;
};

// Serves one directory, which does not exist yet, and one thread, for a scope.
class TestFileSystem {
 public:
  // What a call may suffer besides an errno.
  static constexpr int kNoFault = 0;
  static constexpr int kShortTransfer = -1;
  // The call works, but the kernel has just failed to write back all unsynced data. It tells each
  // descriptor that is open, and later ones until one has been told or the last has been closed.
  static constexpr int kFailedWriteBack = -2;
  // For a sync: it fails so, and its process is killed before it can record that.
  static constexpr int kKilledSyncer = -3;

  enum class Call { transfer, sync, other };

  // `before_call` gives the fault for each file call.
  TestFileSystem(std::string path, std::function<int(Call)> before_call);
  TestFileSystem(const TestFileSystem&) = delete;
  TestFileSystem& operator=(const TestFileSystem&) = delete;
  ~TestFileSystem();

  // Each unsynced change survives with probability `luck`.
  DiskImage cut_power(std::mt19937& random, double luck) const;

  // Whether a sync has failed, after which writes may really be lost.
  bool has_failed_a_sync() const { return has_failed_a_sync_; }

 private:
  struct Change {
    std::size_t offset;
    std::string data;  // If it is empty, the file was cut at `offset`.
  };
  struct Node {
    std::string durable;
    std::vector<Change> changes;
    std::vector<std::size_t> sizes{0};  // Each that it has had, from the durable one on.
    int descriptors = 0;
    int failures = 0;  // Of write-back.
    bool is_unseen = false;

    void write(std::size_t offset, std::string data);
    void resize(std::size_t size);
    bool discard_data();
    std::string after(const std::function<bool()>& survives) const;
  };
  using NodePointer = std::shared_ptr<Node>;
  using Names = std::map<std::string, NodePointer>;
  struct Descriptor {
    Node* operator->() const { return node.get(); }
    int take_error();

    NodePointer node;
    int failures = 0;  // As it last knew them.
  };
  struct NameChange {
    void apply(Names& names) const;

    std::string removed, added;
    NodePointer node;
  };

  // Calls work(fault) unless the fault is an errno. Files outside the directory suffer none.
  template <class Work>
  static auto call(bool ours, Call kind, Work work) -> decltype(work(0));
  static bool serves(int fd) { return active->descriptors_.contains(fd); }

  static ssize_t read(int fd, const iovec* parts, int count, off_t offset);
  static ssize_t write(int fd, const iovec* parts, int count, off_t offset);
  static int sync(int fd);
  static int check_write_back(int fd);
  static int open(int at, const char* name, int flags, mode_t mode);
  static int close(int fd);
  bool has_listed_sync() const;
  void change_names(const NameChange& change);

  static inline TestFileSystem* active = nullptr;

  const detail::FileCalls real_ = detail::file_calls;
  const std::string path_;
  const std::function<int(Call)> before_call_;
  const NodePointer parent_ = std::make_shared<Node>(), directory_ = std::make_shared<Node>();
  std::map<int, Descriptor> descriptors_;
  Names names_, durable_names_;
  std::vector<NameChange> name_changes_;
  bool exists_ = false, exists_durably_ = false, has_failed_a_sync_ = false;
  bool is_killed_ = false;  // Nothing is written until STATE is next closed.
};

}  // namespace bufmap::test
