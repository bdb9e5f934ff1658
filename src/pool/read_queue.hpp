// One client's reads in flight, over the queue of its storage.
//
// If the storage cannot say when a dead process's reads have ended, their buffers could never be
// used again. Its reads therefore land in memory that dies with the process, and are then copied.
#pragma once

#include <bufmap/c/read_stream.h>
#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/detail/os/seam.hpp>
#include <bufmap/tag.hpp>

#include <sys/mman.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>

#include "pool/page_list.hpp"
#include "storage/bound_storage.hpp"

namespace bufmap::detail::pool {

inline constexpr std::uint32_t kMaxReadsInFlight = BUFMAP_READ_STREAM_MAX_DEPTH;

// In pages.
struct ReadLimits {
  std::uint32_t joined;  // The longest read. It is at least one.
  std::uint32_t ahead;   // How far a stream may be ahead. It is zero if the storage has no queue.
};

// Consecutive blocks, and the buffers that they are read into.
struct JoinedRead {
  Tag tag(std::uint32_t index) const noexcept { return blocks_after(first, index); }
  bool contains(const Tag& other) const noexcept {
    const std::uint32_t index = other.block - first.block;
    return index < count && tag(index) == other;
  }

  Tag first;
  std::uint32_t count;
  BufferId buffers[kMaxJoinedPages];
  void* pages[kMaxJoinedPages];
};

// A ticket is in use from start() to release(), which may be long after its read has ended. The
// destructor does not close the queue, since a forked child must not call the storage.
class ReadQueue {
 public:
  using Ticket = std::uint32_t;

  bool is_open() const noexcept { return static_cast<bool>(reads_); }
  bool is_full() const noexcept { return used_ == ~std::uint64_t{0}; }
  int in_flight() const noexcept { return std::popcount(in_flight_); }

  // It stays closed, with no error, if the storage has no queue.
  Status open(const UsableExtensions& storage, std::size_t page_size) noexcept {
    if (is_open() || storage.open_queue == nullptr) {
      return Status::ok;
    }
    PrivateArray<Read> reads(kMaxReadsInFlight);
    if (!reads || (storage.has_queue == nullptr && !map_landing(page_size))) {
      return Status::out_of_memory;
    }
    const Status status = storage_status(
        storage.open_queue(storage.context, kMaxReadsInFlight, &queue_), Status::read_failed);
    if (status == Status::ok) {
      reads_ = std::move(reads);
    }
    return status;
  }

  void close(const UsableExtensions& storage) noexcept {
    BUFMAP_ASSERT(is_open() && used_ == 0);
    storage.close_queue(queue_);
    reads_ = {};
  }

  int descriptor(const UsableExtensions& storage) const noexcept {
    return is_open() && storage.queue_descriptor != nullptr ? storage.queue_descriptor(queue_) : -1;
  }

  // False if the storage refuses the read.
  bool start(const UsableExtensions& storage, const JoinedRead& read) noexcept {
    BUFMAP_ASSERT(is_open() && !is_full());
    const auto ticket = static_cast<Ticket>(std::countr_one(used_));
    Read& kept = reads_[ticket];
    static_cast<JoinedRead&>(kept) = read;
    for (std::size_t i = 0; i < read.count; ++i) {
      kept.targets[i] =
          landing_ ? &landing_[(ticket * kMaxJoinedPages + i) * page_size_] : read.pages[i];
    }
    if (storage.start_read(queue_, ticket, &kept.first, kept.targets, kept.count) != BUFMAP_OK) {
      return false;
    }
    used_ |= bit(ticket);
    in_flight_ |= bit(ticket);
    return true;
  }

  // These three find a ticket that is in use.
  std::optional<Ticket> any() const noexcept { return first_of(used_); }
  std::optional<Ticket> any_ended(const UsableExtensions& storage) noexcept {
    while (in_flight_ != 0 && finish_one(storage, false)) {
    }
    return first_of(used_ & ~in_flight_);
  }
  std::optional<Ticket> any_reading(const Tag& tag) const noexcept {
    std::uint64_t left = used_;
    while (left != 0 && !reads_[static_cast<Ticket>(std::countr_zero(left))].contains(tag)) {
      left &= left - 1;
    }
    return first_of(left);
  }

  // Waits for the read to end, and says whether it succeeded.
  bool await(const UsableExtensions& storage, Ticket ticket) noexcept {
    while ((in_flight_ & bit(ticket)) != 0) {
      finish_one(storage, true);
    }
    const bool succeeded = (failed_ & bit(ticket)) == 0;
    const Read& read = reads_[ticket];
    for (std::size_t i = 0; landing_ && succeeded && i < read.count; ++i) {
      os::note_write(read.pages[i], page_size_);
      std::memcpy(read.pages[i], read.targets[i], page_size_);
    }
    return succeeded;
  }

  // The read lasts until the next start().
  const JoinedRead& release(Ticket ticket) noexcept {
    BUFMAP_ASSERT((used_ & ~in_flight_ & bit(ticket)) != 0);
    used_ &= ~bit(ticket);
    failed_ &= ~bit(ticket);
    return reads_[ticket];
  }

 private:
  static_assert(kMaxReadsInFlight == 64);
  static_assert(kMaxReadsInFlight * kMaxJoinedPages <= UINT16_MAX);  // See ClientRecord.

  struct Read : JoinedRead {
    void* targets[kMaxJoinedPages];  // What the storage fills.
  };
  struct Unmap {
    void operator()(std::byte* memory) const noexcept { munmap(memory, bytes); }

    std::size_t bytes;
  };

  // Only the pages that are used take memory. They are shared, or a fork during a direct read could
  // leave its bytes in the child's copy.
  bool map_landing(std::size_t page_size) noexcept {
    const std::size_t bytes = kMaxReadsInFlight * kMaxJoinedPages * page_size;
    void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory != MAP_FAILED) {
      landing_ = {static_cast<std::byte*>(memory), Unmap{bytes}};
      page_size_ = page_size;
    }
    return memory != MAP_FAILED;
  }

  static std::uint64_t bit(Ticket ticket) noexcept { return std::uint64_t{1} << ticket; }
  static std::optional<Ticket> first_of(std::uint64_t set) noexcept {
    return set != 0 ? std::optional(static_cast<Ticket>(std::countr_zero(set))) : std::nullopt;
  }

  bool finish_one(const UsableExtensions& storage, bool wait) noexcept {
    Ticket ticket = kMaxReadsInFlight;
    const int code = storage.finish_read(queue_, wait ? 1 : 0, &ticket);
    if (code == BUFMAP_NONE) {
      return false;
    }
    if (ticket >= kMaxReadsInFlight || (in_flight_ & bit(ticket)) == 0) {
      // Nobody can tell any more which buffers the storage may still write to.
      fatal("a storage's finish_read named a read that is not in flight");
    }
    in_flight_ &= ~bit(ticket);
    failed_ |= code != BUFMAP_OK ? bit(ticket) : 0;
    return true;
  }

  PrivateArray<Read> reads_;                             // By ticket.
  std::uint64_t used_ = 0, in_flight_ = 0, failed_ = 0;  // Each has a bit for each ticket.
  void* queue_ = nullptr;
  std::unique_ptr<std::byte[], Unmap> landing_{nullptr, Unmap{0}};
  std::size_t page_size_ = 0;
};

}  // namespace bufmap::detail::pool
