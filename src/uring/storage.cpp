// The file storage with a queue of reads on io_uring.
//
// Each read is submitted as it starts. Its file is registered with the ring under its ticket, since
// the kernel may look a descriptor up late, and so a read in flight keeps none open. A read that is
// refused, short or failed is only reported: the pool then reads through the file storage, which
// finishes partial transfers and names the cause.
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/process.hpp>
#include <bufmap/uring.hpp>

#include <liburing.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "os/errors.hpp"
#include "os/fork_watch.hpp"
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
// long. So after a place for each ticket, it is given one that locks the directory's byte at the
// process's id.
bool register_files(io_uring& ring, std::uint32_t depth, const ForkFiles& files) noexcept {
  int all[kMaxDepth + 1];
  std::ranges::fill(all, -1);
  const int own = all[depth] = openat(files.directory_descriptor(), ".", O_RDONLY | O_CLOEXEC);
  if (own < 0) {
    return false;
  }
  const bool done = detail::byte_lock(own, F_OFD_SETLK, F_RDLCK, process_id()) >= 0 &&
                    io_uring_register_files(&ring, all, depth + 1) == 0;
  close(own);
  return done;
}

// One that can get no ring refuses every read.
class Queue {
 public:
  Queue(ForkFiles& files, std::uint32_t depth) noexcept
      : files_(files), has_ring_(open_ring(depth, ring_) == Status::ok) {
    if (has_ring_ && !register_files(ring_, depth, files)) {
      io_uring_queue_exit(&ring_);
      has_ring_ = false;
    }
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    if (has_ring_) {
      io_uring_queue_exit(&ring_);
    }
  }

  Status start(std::uint32_t ticket, const Tag& first, std::span<void* const> pages) noexcept {
    const ForkFiles::Place place = files_.place_of(first);
    if (!has_ring_ || pages.size() > place.blocks ||
        !std::ranges::all_of(pages, [&](void* page) { return files_.can_transfer(page); })) {
      return Status::uring_unavailable;
    }
    const auto file = files_.cache().open(place.file, detail::FileCache::Access::read);
    if (!file) {
      return file.status();
    }
    if (int fd = file->file().fd(); io_uring_register_files_update(&ring_, ticket, &fd, 1) != 1) {
      return Status::uring_unavailable;
    }
    Read& read = reads_[ticket];
    std::ranges::transform(pages, read.parts, [&](void* page) {
      return iovec{page, files_.page_size()};
    });
    read.bytes = pages.size() * files_.page_size();
    read.watch = {};

    io_uring_sqe* const entry =
        refused_ != nullptr ? std::exchange(refused_, nullptr) : io_uring_get_sqe(&ring_);
    io_uring_prep_readv(entry, static_cast<int>(ticket), read.parts,
                        static_cast<unsigned>(pages.size()), place.offset);
    entry->flags |= IOSQE_FIXED_FILE;
    entry->user_data = ticket;
    if (const int submitted = io_uring_submit(&ring_); submitted != 1) {
      refused_ = entry;
      errno = submitted < 0 ? -submitted : EAGAIN;
      return Status::read_failed;
    }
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
    // After a fork, a direct read into private memory may have gone to the child.
    if (result < 0 || (files_.is_direct() && reads_[ticket].watch.saw_fork())) {
      errno = result < 0 ? -result : EAGAIN;
      return BUFMAP_E_READ_FAILED;
    }
    return std::cmp_equal(result, reads_[ticket].bytes) ? BUFMAP_OK : BUFMAP_E_SHORT_READ;
  }

 private:
  struct Read {
    detail::ForkWatch watch;
    std::size_t bytes = 0;
    iovec parts[BUFMAP_MAX_JOINED_PAGES];
  };

  ForkFiles& files_;
  io_uring ring_{};
  bool has_ring_;
  // An entry that the kernel did not take cannot be withdrawn, so the next read overwrites it.
  io_uring_sqe* refused_ = nullptr;
  Read reads_[kMaxDepth];
};

int open_queue(void* context, std::uint32_t depth, void** queue) noexcept {
  if (depth > kMaxDepth) {
    return BUFMAP_E_BAD_OPTION;
  }
  *queue = detail::make_private<Queue>(*static_cast<ForkFiles*>(context), depth).release();
  return *queue != nullptr ? BUFMAP_OK : BUFMAP_E_OUT_OF_MEMORY;
}

constexpr StorageExtensions kExtensions = [] {
  StorageExtensions all = detail::kFileExtensions;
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
