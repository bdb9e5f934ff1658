/// @file
/// The buffer pool: pages cached in shared memory, for threads and processes. See docs/pool.md.
#pragma once

#include <bufmap/c/pool.h>
#include <bufmap/c/pool_io.h>
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/detail/pool/locator.hpp>
#include <bufmap/lock_mode.hpp>
#include <bufmap/memory.hpp>
#include <bufmap/status.hpp>
#include <bufmap/storage.hpp>
#include <bufmap/tag.hpp>

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

namespace bufmap {

namespace detail {
struct PoolAccess;
struct PoolDesign;
namespace pool {
template <class Design>
class Client;
}
using PoolClient = pool::Client<PoolDesign>;
}  // namespace detail

/// What a client calls as pages pass between the pool and the storage.
using PoolHooks = bufmap_pool_hooks;

/// A handle to a pool in the caller's memory. Copies refer to the same pool, and any thread may use
/// them. Pages are reached through a Client.
class BufferPool {
 public:
  class Checkpoint;  // In pool_io.hpp.
  class Client;
  class Page;
  class View;
  class ReadStream;
  using Stats = bufmap_pool_stats;
  using Counters = bufmap_pool_counters;
  using CachedPage = bufmap_cached_page;

  static constexpr std::size_t kMaxPins = BUFMAP_POOL_MAX_PINS;
  static constexpr std::uint32_t kMaxHotAfter = BUFMAP_POOL_MAX_HOT_AFTER;
  static constexpr std::uint32_t kNeverHot = BUFMAP_POOL_NEVER_HOT;
  static constexpr std::uint32_t kMaxHostBytes = BUFMAP_POOL_MAX_HOST_BYTES;

  /// What a flush of a range syncs: the storage, only the range's files, or nothing.
  enum class Sync { all = BUFMAP_SYNC_ALL, range = BUFMAP_SYNC_RANGE, none = BUFMAP_SYNC_NONE };

  struct PendingReads {
    int count;       ///< How many of a client's reads are in flight.
    int descriptor;  ///< It polls as readable once one has ended. -1 if the storage has none.
  };

  struct Config {
    std::size_t buffers = 0;         ///< At most Table::kMaxCapacity.
    std::size_t max_clients = 0;     ///< At most Table::kMaxClients.
    std::uint32_t page_size = 8192;  ///< A power of two from 512 to 65536.
    /// The reads in a row after which a page's readers write no shared memory, or kNeverHot. Zero
    /// means 16 + max_clients, up to kMaxHotAfter.
    std::uint32_t hot_after = 0;
    std::uint64_t seed = 0;  ///< Varies the hash. Make it random if others can choose tags.
    /// The size of Page::host_data(): a multiple of 8, up to kMaxHostBytes.
    std::uint32_t host_bytes = 0;

    friend bool operator==(const Config&, const Config&) = default;
  };

  BUFMAP_API static Result<std::size_t> bytes(const Config& config) noexcept;
  BUFMAP_API static Result<BufferPool> create(Memory memory, const Config& config) noexcept;
  /// Writes nothing, so read-only memory will do for config(), stats(), counters() and list().
  BUFMAP_API static Result<BufferPool> open(Memory memory) noexcept;

  Config config() const noexcept { return config_; }

  /// Takes a client slot. When none is free it first recovers those of dead processes. It converts
  /// a pool that an earlier release stored, or gives Status::busy while that one's clients use it.
  BUFMAP_API Result<Client> attach(const Storage& storage) const noexcept;

  /// Frees the slots of dead processes, and returns how many. Fails with Status::client_died if one
  /// has ever died holding something that cannot be taken back.
  BUFMAP_API Result<std::size_t> recover() const noexcept;

  /// Scans the pool. Exact while no client is at work, and approximate otherwise.
  BUFMAP_API Stats stats() const noexcept;
  /// Reads a line for each client slot, and no buffer.
  BUFMAP_API Result<Counters> counters() const noexcept;
  /// Describes as many cached pages as fit, in the order of their buffers from `first` on, and
  /// returns how many. A page that changes buffers meanwhile may be missed, or listed twice.
  BUFMAP_API Result<std::size_t> list(BufferId first, std::span<CachedPage> pages) const noexcept;

 private:
  BufferPool(Memory memory, const Config& config) noexcept : memory_(memory), config_(config) {}

  Memory memory_;
  Config config_;
};

/// One pin of a page, and perhaps its content lock. It is used with its client, by that client's
/// thread, and must not outlive it. It works with std::unique_lock and std::shared_lock.
///
/// A client must not wait for the lock of a page that it has already locked through another Page.
/// Locking a locked Page, unlocking an unlocked one, or using an empty one aborts.
class BufferPool::Page {
 public:
  Page() = default;
  Page(Page&& other) noexcept { swap(other); }
  Page& operator=(Page other) noexcept {
    swap(other);
    return *this;
  }
  ~Page() { release(); }

  /// Whether a page is pinned.
  explicit operator bool() const noexcept { return pin_.data != nullptr; }
  BufferId buffer() const noexcept { return pin_.buffer; }
  BUFMAP_API Tag tag() const noexcept;

  /// Read it under either lock.
  std::span<const std::byte> data() const noexcept {
    return {static_cast<const std::byte*>(pin_.data), size_};
  }
  /// As bufmap_page_host_data(): Config::host_bytes that stay with the page while it is cached.
  BUFMAP_API std::span<std::byte> host_data() const noexcept;
  /// Marks the page dirty. It needs the exclusive lock, and the span lasts as long as that.
  BUFMAP_API std::span<std::byte> modify() noexcept;
  /// Records that the log describes a change of the page at `position`, and marks it dirty. Zero
  /// means none. It needs the exclusive lock, under which modify() came before the logging.
  BUFMAP_API void set_log_position(std::uint64_t position) noexcept;

  /// Calls `change(std::span<std::byte>)` under either lock, and then marks the page dirty. It is
  /// for changes that readers may see or miss, which it must make with atomic operations.
  template <std::invocable<std::span<std::byte>> Change>
  void modify_hint(Change change) {
    change(hint_bytes());
    mark_hint();
  }

  /// These two cannot return Status::client_died, so they abort with its message.
  BUFMAP_API void lock_shared() noexcept;
  BUFMAP_API void lock() noexcept;
  /// Takes the lock, or fails with Status::timed_out or Status::client_died. A timeout that is not
  /// positive makes a single try, and nanoseconds::max() never passes.
  BUFMAP_API Status lock_for(LockMode mode, std::chrono::nanoseconds timeout) noexcept;
  /// These two never wait. They may fail while the pool itself looks at the page.
  [[nodiscard]] BUFMAP_API bool try_lock() noexcept;
  [[nodiscard]] BUFMAP_API bool try_lock_shared() noexcept;
  /// Takes the exclusive lock at a moment when this is the page's only pin. It fails as lock_for()
  /// does, or with Status::page_pinned if another client is waiting for the same.
  BUFMAP_API Status
  lock_for_cleanup(std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max()) noexcept;
  /// From shared to exclusive, if that needs no wait. Otherwise the shared lock is kept.
  [[nodiscard]] BUFMAP_API bool try_upgrade() noexcept;
  /// From exclusive to shared, with no writer in between.
  BUFMAP_API void downgrade() noexcept;
  /// Releases either lock and keeps the pin.
  BUFMAP_API void unlock() noexcept;
  void unlock_shared() noexcept { unlock(); }

  /// Releases the lock, if held, and the pin. The Page is then empty.
  void release() noexcept {
    if (*this) {
      unpin();
    }
  }

 private:
  friend detail::PoolAccess;

  Page(detail::PoolClient* client, const bufmap_page& pin, std::size_t size) noexcept
      : client_(client), pin_(pin), size_(size) {}

  void require(LockMode held, const char* cause) const noexcept;
  void lock_or_abort(LockMode mode) noexcept;
  BUFMAP_API void unpin() noexcept;
  BUFMAP_API std::span<std::byte> hint_bytes() const noexcept;
  BUFMAP_API void mark_hint() noexcept;
  detail::PoolClient& client() const noexcept;
  void swap(Page& other) noexcept {
    std::swap(client_, other.client_);
    std::swap(pin_, other.pin_);
    std::swap(size_, other.size_);
  }

  detail::PoolClient* client_ = nullptr;
  bufmap_page pin_{};
  std::size_t size_ = 0;
};

/// One version of a page, for optimistic reads. It holds no pin and no lock, so it needs no release
/// and delays nobody. It must not outlive the mapping of its pool.
class BufferPool::View {
 public:
  View() = default;

  BufferId buffer() const noexcept { return view_.buffer; }

  /// Copies bytes from the page as it was when the view was taken. If the page has since been
  /// locked exclusively or left its buffer, it zeroes them and gives Status::page_changed.
  BUFMAP_API Status read(std::size_t offset, std::span<std::byte> bytes) const noexcept;

  /// The page where it lies, to be read through load() or bufmap_page_peek(). Until is_current()
  /// has been true afterwards, those bytes may be anything: assume only that they can be read.
  std::span<const std::byte> data() const noexcept { return data_; }
  /// Reads a value in place. The offset may itself have come from a page that is changing, so one
  /// that is out of range gives a value of zeros.
  template <class T>
  requires std::is_trivially_copyable_v<T> T load(std::size_t offset)
  const noexcept {
    T value{};
    const auto fits = [&](std::size_t size) {
      return sizeof value <= size && offset <= size - sizeof value;
    };
    if ((__builtin_constant_p(offset) && fits(sizeof kNoPage)) || fits(data_.size())) [[likely]] {
      bufmap_page_peek(&value, data_.data() + offset, sizeof value);
    }
    return value;
  }
  /// Whether all that was read so far came from the page as it was when the view was taken.
  bool is_current() const noexcept { return label_->is_unchanged(view_.version); }

 private:
  friend Client;

  View(const detail::pool::Viewed& viewed, std::size_t size) noexcept
      : label_(viewed.label), data_(viewed.page, size), view_(viewed.view) {}

  // An empty view has these, so that reading and checking need no test for one. No page is smaller.
  static constexpr detail::pool::Label kNoLabel{};
  static constexpr std::byte kNoPage[512]{};

  const detail::pool::Label* label_ = &kNoLabel;
  std::span<const std::byte> data_{kNoPage, 0};
  bufmap_page_view view_{1, 0, 0};
};

/// An attachment to a pool. One thread uses it at a time, in the process that attached. Moving it
/// leaves its pages valid. Destroying it frees the slot, unless it is a forked child's copy, and
/// writes no page: flush() first.
class BufferPool::Client {
 public:
  /// Pins a page, reading it from storage if need be.
  BUFMAP_API Result<Page> get(const Tag& tag) noexcept;
  /// Pins it and takes its content lock, shared.
  BUFMAP_API Result<Page> get_shared(const Tag& tag) noexcept;
  /// Pins it and takes its content lock, exclusively.
  BUFMAP_API Result<Page> get_exclusive(const Tag& tag) noexcept;

  /// As the three above, but looks first in `buffer`, where the page was last seen. Any id will do.
  BUFMAP_API Result<Page> get_recent(const Tag& tag, BufferId buffer,
                                     LockMode mode = LockMode::none) noexcept;

  /// Begins an optimistic read. It never waits: it gives Status::not_cached, or
  /// Status::page_changed while a writer has the page, and the caller then uses get_shared().
  BUFMAP_INLINE Result<View> view(const Tag& tag) noexcept {
    detail::pool::Locator& locator = *locator_;
    detail::pool::Viewed found{};
    if (!locator.try_view(tag, found)) [[unlikely]] {
      // So that the usual way keeps no part of the tag in a register for this.
      std::atomic_signal_fence(std::memory_order_seq_cst);
      const detail::Key key = detail::Key::load(tag);
      const bufmap_page_view late = look_up_view(key.database, key.fork, key.block);
      if (late.buffer < 0) {
        return Status{late.buffer};
      }
      found = {late, &locator.label(late.buffer), locator.page(late.buffer)};
    }
    return View(found, locator.page_size);
  }
  /// Pins and locks the page of a view, if it is still as the view saw it. It never waits:
  /// it gives Status::page_changed if the page has changed, or if that would need a wait.
  BUFMAP_API Result<Page> upgrade(const View& view, LockMode mode) noexcept;

  /// Pins the page of each tag, unlocked, with their cache misses overlapped. After an error those
  /// pages are all empty.
  BUFMAP_API Status get_batch(std::span<const Tag> tags, std::span<Page> pages) noexcept;
  /// Pins a block from `first` on for each of `pages`, through the batch lookup. After an error
  /// they are all empty.
  BUFMAP_API Status get_range(const Tag& first, std::span<Page> pages) noexcept;

  /// As bufmap_pool_release_all(), for Pages whose destructors will never run, as after a longjmp.
  /// Using or destroying one of them afterwards aborts.
  BUFMAP_API Status release_all() noexcept;

  /// Makes this client's misses take turns in `buffers` buffers, or an eighth of the pool if that
  /// is less, so that a bulk scan or load leaves the other pages alone. Zero ends that.
  BUFMAP_API Status set_ring(std::size_t buffers) noexcept;

  /// As get(), if that needs no I/O and no wait for any. Otherwise it fails with
  /// Status::not_cached. It first completes this client's reads that have ended.
  BUFMAP_API Result<Page> try_get(const Tag& tag) noexcept;
  /// Starts to read those of `count` blocks from `first` on that are not cached. It is a hint, as
  /// bufmap_pool_prefetch() describes.
  BUFMAP_API Status prefetch(const Tag& first, std::size_t count = 1) noexcept;
  /// Completes the reads that have ended, and describes the rest, as bufmap_pool_poll_reads().
  BUFMAP_API Result<PendingReads> poll_reads() noexcept;
  /// Opens an empty stream that is up to `depth` reads ahead. Zero means 16. It needs
  /// <bufmap/read_stream.hpp>.
  BUFMAP_API Result<ReadStream> open_stream(std::uint32_t depth = 0) noexcept;

  /// Adds a page of zeros to the fork that `fork` belongs to, creating the fork if need be. The
  /// page is locked exclusively, and its tag() has the block.
  BUFMAP_API Result<Page> extend(const Tag& fork) noexcept;
  /// Adds a consecutive block for each of `pages`. After an error they are all empty.
  BUFMAP_API Status extend(const Tag& fork, std::span<Page> pages) noexcept;
  /// Gets an existing block without reading it, to overwrite it. The page is all zeros, dirty, and
  /// locked exclusively.
  BUFMAP_API Result<Page> get_zeroed(const Tag& tag) noexcept;

  /// Counts the blocks of the fork that `fork` belongs to. One that does not exist has none.
  BUFMAP_API Result<std::uint32_t> size(const Tag& fork) noexcept;

  /// Writes every dirty page and syncs the storage. After an error the pages are still dirty. The
  /// client must hold no content lock.
  BUFMAP_API Status flush() noexcept;
  /// The same for the pages of one range, such as a relation or a single block.
  BUFMAP_API Status flush(const Range& range, Sync sync = Sync::all) noexcept;
  /// Begins a flush in steps, of the pages that are dirty now. Include pool_io.hpp to call it.
  BUFMAP_API Result<Checkpoint> begin_checkpoint() noexcept;
  /// Writes up to `budget` of the dirty pages that are next to be evicted, and returns how many. It
  /// waits for no content lock and does not sync. While there are none it sleeps, until `timeout`.
  BUFMAP_API Result<std::size_t> clean(std::size_t budget,
                                       std::chrono::nanoseconds timeout = {}) noexcept;

  /// As bufmap_pool_set_hooks(): every client of the pool needs the same.
  BUFMAP_API Status set_hooks(const PoolHooks& hooks) noexcept;
  /// The oldest log position whose change is not yet written, or 0 if there is none. The changes
  /// before it are durable once a later flush or checkpoint with Sync::all has succeeded. The
  /// client must hold no content lock.
  BUFMAP_API Result<std::uint64_t> oldest_log_position() noexcept;

  /// Removes a database, a relation, a fork or the tail of a fork from the pool and the storage.
  /// After an error the pool still has every page. The client must hold no content lock.
  BUFMAP_API Status drop(const Range& range) noexcept;

  /// Removes any range of pages from the pool, dirty or not, and leaves the storage alone. It fails
  /// as drop() does.
  BUFMAP_API Status forget(const Range& range) noexcept;

  /// Drops all but the first `blocks` blocks of the fork that `fork` belongs to.
  Status truncate(Tag fork, std::uint32_t blocks) noexcept {
    fork.block = blocks;
    return drop(Range::blocks(fork));
  }

  /// Changes how many buffers are in use, from 1 to the number that the pool was created with. A
  /// shrink evicts pages and gives their memory back. It stops at one that stays pinned for 200 ms
  /// (Status::page_pinned) or cannot be written, and stats() then has the size that it reached.
  BUFMAP_API Status resize(std::size_t buffers) noexcept;

 private:
  friend detail::PoolAccess;

  explicit Client(detail::Private<detail::PoolClient> core) noexcept;

  // All travels in registers, so that view() keeps nothing in memory. An error is in `buffer`.
  [[gnu::cold]] BUFMAP_API bufmap_page_view look_up_view(std::uint64_t database, std::uint64_t fork,
                                                         std::uint32_t block) noexcept;

  Result<Page> to_page(Status status, const bufmap_page& pin) noexcept;

  detail::Private<detail::PoolClient> core_;
  detail::pool::Locator* locator_;
};

}  // namespace bufmap
