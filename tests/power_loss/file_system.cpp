#include "power_loss/file_system.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <span>
#include <utility>

#include "os/errors.hpp"

namespace bufmap::test {

void DiskImage::restore(const std::string& path) const {
  if (!has_directory) {
    std::filesystem::remove_all(path);
    return;
  }
  std::filesystem::create_directory(path);
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    std::filesystem::remove(entry);
  }
  for (const auto& [name, bytes] : files) {
    std::ofstream(std::filesystem::path(path) / name, std::ios::binary) << bytes;
  }
}

void TestFileSystem::Node::write(std::size_t offset, std::string data) {
  sizes.push_back(std::max(sizes.back(), offset + data.size()));
  changes.push_back({offset, std::move(data)});
}

void TestFileSystem::Node::resize(std::size_t size) {
  if (size < sizes.back()) {
    changes.push_back({size, {}});
  }
  sizes.push_back(size);
}

bool TestFileSystem::Node::discard_data() {
  return std::erase_if(changes, [](const Change& change) { return !change.data.empty(); }) != 0;
}

std::string TestFileSystem::Node::after(const std::function<bool()>& survives) const {
  std::string bytes = durable;
  for (const auto& [offset, data] : changes) {
    if (data.empty() && survives()) {
      bytes.resize(std::min(bytes.size(), offset));
    }
    for (std::size_t done = 0, count = 0; done < data.size(); done += count) {
      count = std::min(kSectorBytes, data.size() - done);
      if (survives()) {
        bytes.resize(std::max(bytes.size(), offset + done + count));
        bytes.replace(offset + done, count, data, done, count);
      }
    }
  }
  std::size_t size = sizes.front();
  for (const std::size_t later : sizes) {
    size = survives() ? later : size;
  }
  bytes.resize(size);
  return bytes;
}

void TestFileSystem::NameChange::apply(Names& names) const {
  names.erase(removed);
  if (node != nullptr) {
    names[added] = node;
  }
}

void TestFileSystem::change_names(const NameChange& change) {
  change.apply(names_);
  name_changes_.push_back(change);
}

// Each locks a byte of STATE after the first.
bool TestFileSystem::has_listed_sync() const {
  const detail::SavedErrno saved;
  struct flock bytes = {F_WRLCK, SEEK_SET, 1, 0, 0};
  const int state = ::open((path_ + "/STATE").c_str(), O_RDONLY);
  const bool is_locked = fcntl(state, F_OFD_GETLK, &bytes) == 0 && bytes.l_type != F_UNLCK;
  ::close(state);
  return is_locked;
}

DiskImage TestFileSystem::cut_power(std::mt19937& random, double luck) const {
  const auto survives = [&] { return std::bernoulli_distribution(luck)(random); };
  DiskImage image{exists_durably_ || (exists_ && survives()), {}};
  Names names = durable_names_;
  for (const NameChange& change : name_changes_) {
    if (survives()) {
      change.apply(names);
    }
  }
  for (const auto& [name, node] : names) {
    image.files[name] = node->after(survives);
  }
  return image;
}

int TestFileSystem::Descriptor::take_error() {
  node->is_unseen &= failures == node->failures;
  errno = EIO;
  return std::exchange(failures, node->failures) != node->failures ? -1 : 0;
}

template <class Work>
auto TestFileSystem::call(bool ours, Call kind, Work work) -> decltype(work(0)) {
  const int fault = ours ? active->before_call_(kind) : kNoFault;
  if (fault > 0) {
    errno = fault;
    return -1;
  }
  if (fault == kFailedWriteBack || fault == kKilledSyncer) {
    for (const auto& [name, node] : active->names_) {
      node->is_unseen = node->discard_data() && node->descriptors != 0;
      node->failures += node->is_unseen ? 1 : 0;
    }
  }
  return work(fault);
}

ssize_t TestFileSystem::read(int fd, const iovec* parts, int count, off_t offset) {
  return call(serves(fd), Call::transfer, [&](int fault) {
    return fault == kShortTransfer ? pread(fd, parts->iov_base, (parts->iov_len + 1) / 2, offset)
                                   : preadv(fd, parts, count, offset);
  });
}

ssize_t TestFileSystem::write(int fd, const iovec* parts, int count, off_t offset) {
  if (active->is_killed_) {
    return errno = EIO, -1;
  }
  return call(serves(fd), Call::transfer, [&](int fault) {
    std::string data;
    for (const iovec& part : std::span(parts, static_cast<std::size_t>(count))) {
      data.append(static_cast<const char*>(part.iov_base), part.iov_len);
    }
    data.resize(fault == kShortTransfer ? (3 * data.size() + 3) / 4 : data.size());
    const ssize_t written = pwrite(fd, data.data(), data.size(), offset);
    if (serves(fd) && written > 0) {
      active->descriptors_[fd]->write(static_cast<std::size_t>(offset), std::move(data));
    }
    return written;
  });
}

int TestFileSystem::sync(int fd) {
  if (!serves(fd)) {
    return 0;
  }
  TestFileSystem& self = *active;
  const NodePointer node = self.descriptors_[fd].node;
  const int result = call(true, Call::sync, [&](int fault) {
    const int error = self.descriptors_[fd].take_error();
    self.is_killed_ = fault == kKilledSyncer && error != 0 && self.has_listed_sync();
    return error;
  });
  if (result != 0) {
    if (errno == EIO || errno == ENOSPC) {
      node->discard_data();
      self.has_failed_a_sync_ = true;
    }
  } else if (node == self.parent_) {
    self.exists_durably_ = self.exists_;
  } else if (node == self.directory_) {
    self.durable_names_ = self.names_;
    self.name_changes_.clear();
  } else {
    node->durable = node->after([] { return true; });
    node->changes.clear();
    node->sizes = {node->durable.size()};
  }
  return result;
}

int TestFileSystem::check_write_back(int fd) {
  const int result = call(serves(fd), Call::other, [&](int) {
    return serves(fd) ? active->descriptors_[fd].take_error() : 0;
  });
  active->has_failed_a_sync_ |= result != 0 && errno != EINTR;
  return result;
}

int TestFileSystem::open(int at, const char* name, int flags, mode_t mode) {
  TestFileSystem& self = *active;
  const std::string text = name;
  const bool ours = serves(at) || text == self.path_;
  return call(ours, Call::other, [&](int) {
    const int fd = openat(at, name, flags, mode);
    self.descriptors_.erase(fd);  // closedir() bypasses close().
    if (fd < 0 || !ours) {
      return fd;
    }
    if ((flags & O_DIRECTORY) != 0) {
      self.descriptors_[fd] = {text == ".." ? self.parent_ : self.directory_};
      return fd;
    }
    if (!self.names_.contains(text)) {
      self.change_names({{}, text, std::make_shared<Node>()});
    }
    Node& node = *self.names_[text];
    self.descriptors_[fd] = {self.names_[text], node.failures - (node.is_unseen ? 1 : 0)};
    ++node.descriptors;
    if ((flags & O_TRUNC) != 0) {
      node.resize(0);
    }
    return fd;
  });
}

// As on Linux, the descriptor is closed even by a call that fails.
int TestFileSystem::close(int fd) {
  const int result = call(serves(fd), Call::other, [](int) { return 0; });
  if (const auto entry = active->descriptors_.extract(fd)) {
    Node& node = *entry.mapped().node;
    node.is_unseen &= --node.descriptors != 0;
    active->is_killed_ = active->is_killed_ && active->has_listed_sync();
  }
  ::close(fd);
  return result;
}

TestFileSystem::TestFileSystem(std::string path, std::function<int(Call)> before_call)
    : path_(std::move(path)), before_call_(std::move(before_call)) {
  active = this;
  detail::FileCalls& calls = detail::file_calls;
  calls.preadv = read;
  calls.pwritev = write;
  calls.fsync = sync;
  calls.fdatasync = sync;
  calls.sync_file_range = [](int fd, off_t, off_t, unsigned flags) {
    return flags == SYNC_FILE_RANGE_WRITE ? 0 : check_write_back(fd);
  };
  calls.openat = open;
  calls.close = close;
  calls.pread = [](int fd, void* data, std::size_t size, off_t offset) {
    const iovec part{data, size};
    return read(fd, &part, 1, offset);
  };
  calls.pwrite = [](int fd, const void* data, std::size_t size, off_t offset) {
    const iovec part{const_cast<void*>(data), size};
    return write(fd, &part, 1, offset);
  };
  calls.ftruncate = [](int fd, off_t size) {
    return call(serves(fd), Call::other, [&](int) {
      if (serves(fd)) {
        active->descriptors_[fd]->resize(static_cast<std::size_t>(size));
      }
      return ftruncate(fd, size);
    });
  };
  calls.fstatat = [](int at, const char* name, struct stat* info, int flags) {
    return call(serves(at), Call::other, [&](int) { return fstatat(at, name, info, flags); });
  };
  calls.mkdir = [](const char* name, mode_t mode) {
    return call(true, Call::other, [&](int) {
      active->exists_ = true;
      return mkdir(name, mode);
    });
  };
  calls.unlinkat = [](int at, const char* name, int flags) {
    return call(true, Call::other, [&](int) {
      active->change_names({name, {}, nullptr});
      return unlinkat(at, name, flags);
    });
  };
  calls.renameat = [](int from_at, const char* from, int to_at, const char* to) {
    return call(true, Call::other, [&](int) {
      active->change_names({from, to, active->names_.at(from)});
      return renameat(from_at, from, to_at, to);
    });
  };
}

TestFileSystem::~TestFileSystem() {
  detail::file_calls = real_;
  active = nullptr;
}

}  // namespace bufmap::test
