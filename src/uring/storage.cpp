// The file storage with a queue of reads on io_uring.
//
// Each read is submitted as it starts, and its file stays open until it ends, since the kernel may
// look the descriptor up late. A short or failed read is only reported: the pool then reads through
// the file storage, which finishes partial transfers and names the cause.
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/process.hpp>
#include <bufmap/uring.hpp>

#include <liburing.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "os/errors.hpp"
#include "os/process/byte_lock.hpp"
#include "storage/file_storage.hpp"

namespace bufmap::uring {
namespace {

using detail::ForkFiles;

constexpr std::uint32_t kMaxDepth = 64;

// No descriptor of ours may be 0, 1 or 2, so a ring that gets one holds it while the next is made.
Status open_ring(std::uint32_t depth, io_uring& ring) noexcept {
  if (const int result = io_uring_queue_init(depth, &ring, 0); result < 0) {
    errno = -result;
    if (errno == EMFILE || errno == ENFILE) {
      return Status::system;
    }
    return errno == ENOMEM ? Status::out_of_memory : Status::uring_unavailable;
  }
  if (ring.ring_fd > STDERR_FILENO) {
    return Status::ok;
  }
  io_uring low = ring;
  const Status status = open_ring(depth, ring);
  const detail::SavedErrno saved;
  io_uring_queue_exit(&low);
  return status;
}

// A ring outlives its process until its last read has ended, and keeps its registered files as
// long. So it is given one that locks the directory's byte at the process's id.
Status sign_ring(io_uring& ring, const ForkFiles& files) noexcept {
  const int own = openat(files.directory_descriptor(), ".", O_RDONLY | O_CLOEXEC);
  if (own < 0) {
    return Status::system;
  }
  const int error = detail::byte_lock(own, F_OFD_SETLK, F_RDLCK, process_id()) < 0
                        ? errno
                        : -io_uring_register_files(&ring, &own, 1);
  close(own);
  errno = error;
  return error == 0 ? Status::ok : Status::system;
}

class Queue {
 public:
  Queue(ForkFiles& files, const io_uring& ring) noexcept : files_(files), ring_(ring) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { io_uring_queue_exit(&ring_); }

  Status start(std::uint32_t ticket, const Tag& first, std::span<void* const> pages) noexcept {
    if (!std::ranges::all_of(pages, [&](void* page) { return files_.can_transfer(page); })) {
      return Status::no_direct_io;
    }
    Result<detail::OpenFile> file = files_.open_for_reading(first);
    if (!file) {
      return file.status();
    }
    Read& read = reads_[ticket];
    std::ranges::transform(pages, read.parts, [&](void* page) {
      return iovec{page, files_.page_size()};
    });
    read.bytes = pages.size() * files_.page_size();

    io_uring_sqe* const entry =
        refused_ != nullptr ? std::exchange(refused_, nullptr) : io_uring_get_sqe(&ring_);
    io_uring_prep_readv(entry, file->fd(), read.parts, static_cast<unsigned>(pages.size()),
                        files_.offset_of(first));
    entry->user_data = ticket;
    if (const int submitted = io_uring_submit(&ring_); submitted != 1) {
      refused_ = entry;
      errno = submitted < 0 ? -submitted : EAGAIN;
      return Status::read_failed;
    }
    read.file.emplace(*std::move(file));
    return Status::ok;
  }

  int finish(bool wait, std::uint32_t& ticket) noexcept {
    io_uring_cqe* ended = nullptr;
    // A wait that is interrupted or fails goes on, since the kernel may still write to the pages.
    while ((wait ? io_uring_wait_cqe(&ring_, &ended) : io_uring_peek_cqe(&ring_, &ended)) != 0) {
      if (!wait) {
        return BUFMAP_NONE;
      }
    }
    ticket = static_cast<std::uint32_t>(ended->user_data);
    const int result = ended->res;
    io_uring_cqe_seen(&ring_, ended);
    reads_[ticket].file.reset();
    if (result < 0) {
      errno = -result;
      return BUFMAP_E_READ_FAILED;
    }
    return std::cmp_equal(result, reads_[ticket].bytes) ? BUFMAP_OK : BUFMAP_E_SHORT_READ;
  }

 private:
  struct Read {
    std::optional<detail::OpenFile> file;
    std::size_t bytes = 0;
    iovec parts[BUFMAP_MAX_JOINED_PAGES];
  };

  ForkFiles& files_;
  io_uring ring_;
  // An entry that the kernel did not take cannot be withdrawn, so the next read overwrites it.
  io_uring_sqe* refused_ = nullptr;
  Read reads_[kMaxDepth];
};

int open_queue(void* context, std::uint32_t depth, void** queue) noexcept {
  io_uring ring{};
  if (const Status status = depth <= kMaxDepth ? open_ring(depth, ring) : Status::bad_option;
      status != Status::ok) {
    return static_cast<int>(status);
  }
  ForkFiles& files = *static_cast<ForkFiles*>(context);
  const Status status = sign_ring(ring, files);
  *queue = status == Status::ok ? detail::make_private<Queue>(files, ring).release() : nullptr;
  if (*queue == nullptr) {
    const detail::SavedErrno saved;
    io_uring_queue_exit(&ring);
    return status != Status::ok ? static_cast<int>(status) : BUFMAP_E_OUT_OF_MEMORY;
  }
  return BUFMAP_OK;
}

constexpr StorageExtensions kExtensions = [] {
  StorageExtensions all = detail::kExtensionsFor<ForkFiles>;
  all.open_queue = open_queue;
  all.start_read = [](void* queue, std::uint32_t ticket, const Tag* first, void* const* pages,
                      std::uint32_t count) noexcept {
    return static_cast<int>(static_cast<Queue*>(queue)->start(ticket, *first, {pages, count}));
  };
  all.finish_read = [](void* queue, int wait, std::uint32_t* ticket) noexcept {
    return static_cast<Queue*>(queue)->finish(wait != 0, *ticket);
  };
  all.close_queue = [](void* queue) noexcept {
    detail::destroy_private(static_cast<Queue*>(queue));
  };
  all.has_queue = [](void* context, std::uint64_t process) noexcept {
    const int directory = static_cast<ForkFiles*>(context)->directory_descriptor();
    return detail::test_byte_lock(directory, process) == detail::Liveness::dead ? 0 : 1;
  };
  return all;
}();

}  // namespace

Result<Storage> make_storage(const Storage& files) noexcept {
  if (ForkFiles::of(files) == nullptr) {
    return Status::bad_option;
  }
  io_uring ring{};
  if (const Status status = open_ring(1, ring); status != Status::ok) {
    return status;
  }
  io_uring_queue_exit(&ring);
  Storage storage = files;
  storage.read = kExtensions.read;
  storage.write = kExtensions.write;
  const Status status = set_extensions(storage, &kExtensions);
  return status == Status::ok ? Result<Storage>(storage) : status;
}

}  // namespace bufmap::uring

int bufmap_uring_storage(const bufmap_storage* files, bufmap_storage* storage) {
  if (files == nullptr || storage == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const bufmap::Result<bufmap::Storage> made = bufmap::uring::make_storage(*files);
  if (made) {
    *storage = *made;
  }
  return static_cast<int>(made.status());
}
