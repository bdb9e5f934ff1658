// The file storage with a queue on io_uring.
//
// A read is submitted as it starts. Its file is registered with the ring under its ticket, since
// the kernel may look a descriptor up late, and so a read in flight keeps none open. Writes are
// submitted together, as one is asked for. Each keeps its use of the file, which it lists as
// unsynced before and after, as any write does. If its process dies, the pool writes the pages
// again.
//
// A transfer that is refused, short or failed is only reported: the pool then repeats it through
// the file storage, which finishes partial transfers and names the cause.
#include <bufmap/process.hpp>
#include <bufmap/uring.hpp>

#include <liburing.h>
#include <pthread.h>

#include <algorithm>
#include <utility>

#include "os/fork_watch.hpp"
#include "storage/file_storage.hpp"

namespace bufmap::uring {
namespace {

using detail::ForkFiles;
using Use = detail::FileCache::Use;
using Access = detail::FileCache::Access;
using Pages = std::span<const void* const>;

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

// A ring outlives its process until its last transfer has ended, and keeps its registered files as
// long. So after a place for each ticket, it is given one that locks the directory's byte at the
// process's id, and another if it may write.
bool register_files(io_uring& ring, std::uint32_t depth, const ForkFiles& files) noexcept {
  const Result<detail::File> own = files.directory().open_file(".", O_RDONLY);
  const bool writes = files.is_direct && !files.directory().is_read_only();
  if (!own || mark_in_use(*own, process_id()) != Status::ok ||
      (writes && mark_in_use(*own, detail::DataDirectory::kWritingRings) != Status::ok)) {
    return false;
  }
  int all[kMaxDepth + 1];
  std::ranges::fill(all, -1);
  all[depth] = own->fd();
  return io_uring_register_files(&ring, all, depth + 1) == 0;
}

// A forked child closes the rings that it inherits, or a dead parent's would seem to be at work.
// Past this many, that merely takes until the child has gone too.
constinit std::atomic<int> ring_descriptors[1024];

void close_inherited_rings() noexcept {
  for (std::atomic<int>& each : ring_descriptors) {
    if (each != 0) {
      close(each.exchange(0));
    }
  }
}

void replace_descriptor(int old, int fd) noexcept {
  static_cast<void>(std::ranges::any_of(ring_descriptors, [&](std::atomic<int>& each) {
    int expected = old;
    return each.compare_exchange_strong(expected, fd);
  }));
}

// One that can get no ring refuses every transfer.
class Queue {
 public:
  Queue(ForkFiles& files, std::uint32_t depth) noexcept
      : files_(files), has_ring_(open_ring(depth, ring_) == Status::ok) {
    if (has_ring_ && !register_files(ring_, depth, files)) {
      io_uring_queue_exit(&ring_);
      has_ring_ = false;
    }
    if (has_ring_) {
      io_uring_ring_dontfork(&ring_);
      replace_descriptor(0, ring_.ring_fd);
    }
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    if (has_ring_) {
      replace_descriptor(ring_.ring_fd, 0);
      io_uring_unregister_files(&ring_);  // Closing alone would drop its marks some time later.
      io_uring_queue_exit(&ring_);
    }
  }

  int fd() const noexcept { return has_ring_ ? ring_.ring_fd : -1; }

  Status start_read(std::uint32_t ticket, const Tag& first, Pages pages) noexcept {
    const ForkFiles::Place place = files_.place_of(first);
    const Use use = BUFMAP_TRY(open(place, pages, Access::read));
    if (int fd = use->file.fd();
        !submit() || io_uring_register_files_update(&ring_, ticket, &fd, 1) != 1) {
      return Status::uring_unavailable;
    }
    prepare(ticket, IORING_OP_READV, static_cast<int>(ticket), place, pages).flags |=
        IOSQE_FIXED_FILE;
    const bool submitted = submit();
    refused_ -= submitted ? 0 : 1;
    return submitted ? Status::ok : Status::read_failed;
  }

  // A file for which the cache has no room is refused, so that `open_files` holds.
  Status start_write(std::uint32_t ticket, const Tag& first, Pages pages) noexcept {
    const ForkFiles::Place place = files_.place_of(first);
    Use use = BUFMAP_TRY(open(place, pages, Access::write));
    BUFMAP_TRY(use->is_cached ? files_.cache().note_change(*use) : Status::busy);
    prepare(ticket, IORING_OP_WRITEV, use->file.fd(), place, pages);
    transfers_[ticket].written = std::move(use);
    return Status::ok;
  }

  int finish(bool wait, std::uint32_t& ticket) noexcept {
    int result = -EAGAIN;
    if (submit(); refused_ != 0) {
      ticket = tickets_[--refused_];
    } else {
      io_uring_cqe* ended = nullptr;
      // A wait that is interrupted or fails goes on, since the kernel may still use the pages.
      while ((wait ? io_uring_wait_cqe(&ring_, &ended) : io_uring_peek_cqe(&ring_, &ended)) != 0) {
        if (!wait) {
          return BUFMAP_NONE;
        }
      }
      ticket = static_cast<std::uint32_t>(ended->user_data);
      result = ended->res;
      io_uring_cqe_seen(&ring_, ended);
    }
    return static_cast<int>(conclude(transfers_[ticket], result));
  }

 private:
  struct Transfer {
    detail::ForkWatch watch;
    Use written;
    std::size_t bytes = 0;
    iovec parts[BUFMAP_MAX_JOINED_PAGES];
  };

  Result<Use> open(const ForkFiles::Place& place, Pages pages, Access access) noexcept {
    const bool fits = has_ring_ && pages.size() <= place.blocks && files_.can_transfer(pages);
    return fits ? files_.cache().open(place.file, access) : Status::uring_unavailable;
  }

  io_uring_sqe& prepare(std::uint32_t ticket, int operation, int fd, const ForkFiles::Place& place,
                        Pages pages) noexcept {
    Transfer& transfer = transfers_[ticket];
    std::ranges::transform(pages, transfer.parts, [&](const void* page) {
      return iovec{const_cast<void*>(page), files_.page_size()};
    });
    transfer.bytes = pages.size() * files_.page_size();
    transfer.watch = {};
    io_uring_sqe& entry = *io_uring_get_sqe(&ring_);
    io_uring_prep_rw(operation, &entry, fd, transfer.parts, static_cast<unsigned>(pages.size()),
                     place.offset);
    entry.user_data = ticket;
    return entry;
  }

  // The entries that the kernel does not take are withdrawn, and their tickets are refused.
  bool submit() noexcept {
    if (io_uring_sq_ready(&ring_) != 0) {
      io_uring_submit(&ring_);
    }
    io_uring_sq& queue = ring_.sq;
    const unsigned taken = *queue.khead;
    for (unsigned left = taken; left != queue.sqe_tail; ++left) {
      tickets_[refused_++] =
          static_cast<std::uint8_t>(queue.sqes[left & *queue.kring_mask].user_data);
    }
    return std::exchange(queue.sqe_tail, *queue.ktail = queue.sqe_head = taken) == taken;
  }

  // After a fork, a direct read into private memory may have gone to the child.
  Status conclude(Transfer& transfer, int result) noexcept {
    const bool is_whole = std::cmp_equal(result, transfer.bytes);
    errno = result < 0 ? -result : EAGAIN;
    if (!transfer.written) {
      const bool is_sound = result >= 0 && !(files_.is_direct && transfer.watch.saw_fork());
      return !is_sound ? Status::read_failed : is_whole ? Status::ok : Status::short_read;
    }
    const Status status =
        is_whole ? files_.cache().note_change(*transfer.written) : Status::write_failed;
    transfer.written.reset();
    return status;
  }

  ForkFiles& files_;
  io_uring ring_{};
  bool has_ring_;
  std::size_t refused_ = 0;  // That many of `tickets_` have failed without the kernel.
  std::uint8_t tickets_[kMaxDepth] = {};
  Transfer transfers_[kMaxDepth];
};

constinit StorageExtensions buffered{}, direct{};

void set_up() noexcept {
  pthread_atfork(nullptr, nullptr, close_inherited_rings);
  direct = ForkFiles::extensions();
  direct.open_queue = [](void* context, std::uint32_t depth, void** queue) noexcept -> int {
    if (depth > kMaxDepth) {
      return BUFMAP_E_BAD_OPTION;
    }
    *queue = detail::make_private<Queue>(*static_cast<ForkFiles*>(context), depth).release();
    return *queue != nullptr ? BUFMAP_OK : BUFMAP_E_OUT_OF_MEMORY;
  };
  direct.start_read = [](void* queue, std::uint32_t ticket, const Tag* first, void* const* pages,
                         std::uint32_t count) noexcept {
    return static_cast<int>(static_cast<Queue*>(queue)->start_read(ticket, *first, {pages, count}));
  };
  direct.finish_read = [](void* queue, int wait, std::uint32_t* ticket) noexcept {
    return static_cast<Queue*>(queue)->finish(wait != 0, *ticket);
  };
  direct.close_queue = [](void* queue) noexcept {
    detail::destroy_private(static_cast<Queue*>(queue));
  };
  direct.queue_descriptor = [](void* queue) noexcept { return static_cast<Queue*>(queue)->fd(); };
  buffered = direct;  // Its write is a copy, which the kernel would only hand to another thread.
  direct.start_write = [](void* queue, std::uint32_t ticket, const Tag* first,
                          const void* const* pages, std::uint32_t count) noexcept {
    return static_cast<int>(
        static_cast<Queue*>(queue)->start_write(ticket, *first, {pages, count}));
  };
}

}  // namespace

Result<Storage> make_storage(const Storage& files) noexcept {
  const ForkFiles* const inner = ForkFiles::of(files);
  if (inner == nullptr) {
    return Status::bad_option;
  }
  io_uring ring{};
  BUFMAP_TRY(detail::ForkWatch::start() ? open_ring(1, ring) : Status::out_of_memory);
  io_uring_queue_exit(&ring);
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  Storage storage = files;
  storage.extensions = inner->is_direct ? &direct : &buffered;
  storage.read = direct.read;
  storage.write = direct.write;
  return storage;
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
