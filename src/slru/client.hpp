// The SLRU's operations, on the states in bank.hpp.
//
// Progress. They block, except that read() of a cached page waits only for an edit of its bank. A
// client holds at most one bank's lock, and none during I/O. Whoever does I/O waits for no other
// I/O, so no cycle of waits can form. A miss writes one page at most.
#pragma once

#include <bufmap/detail/os/origin.hpp>
#include <bufmap/slru.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "slru/files.hpp"
#include "slru/header.hpp"

namespace bufmap::detail {

class SlruClient {
 public:
  // `word` is one atomic store, which needs the bank's mutex but shuts out no reader.
  enum class Access { shared, word, exclusive, zeroed };

  SlruClient(SlruHeader& header, SlruFiles files, Slru::LogHook flush_log, void* context) noexcept
      : banks_(header.banks()),
        page_size_(header.page_size),
        read_only_(header.read_only != 0 || files.is_read_only()),
        header_(header),
        files_(std::move(files)),
        flush_log_(flush_log),
        context_(context) {}

  // Makes this a client of the calling process. It comes first, and again in a forked child.
  Status join() noexcept;

  Status read(std::uint64_t page, std::size_t offset, std::span<std::byte> out) noexcept;
  // No death can tear it. Whoever reads the page must do so through read().
  Status store(std::uint64_t page, std::size_t offset, std::uint32_t word) noexcept;

  // After success, held_data(), mark_dirty() and release() refer to the page.
  BUFMAP_INLINE Status hold(std::uint64_t page, Access access) noexcept {
    if (const Status status = admit(page); status != Status::ok) [[unlikely]] {
      return status;
    }
    return access == Access::shared ? hold_shared(page)
                                    : hold_by_mutex(bank_of(page), page, access);
  }
  bool holds_page() const noexcept { return lock_ != Lock::none; }
  bool holds_page_to_write() const noexcept { return lock_ == Lock::mutex; }
  std::span<std::byte> held_data() const noexcept { return bytes_at(held_); }
  // False in a forked child, which leaves the page to the parent.
  bool mark_dirty(std::uint64_t lsn) const noexcept {
    if (origin_.is_inherited()) [[unlikely]] {
      return false;
    }
    held_.bank->mark_dirty(held_.way, lsn);
    return true;
  }
  void release() noexcept;

  Status write_back(std::uint64_t page) noexcept;
  Status flush() noexcept;
  Status truncate(std::uint64_t page) noexcept;
  Status recover() noexcept;
  // For a scratch SLRU: whether anything from that byte on has been written or truncated away.
  Result<bool> is_used_from(std::uint64_t first, std::size_t offset) noexcept;

  const Slru::Stats& stats() const noexcept { return stats_; }

 private:
  enum class Lock { none, shared, mutex };
  enum class Attempt { done, raced, needs_lock };  // Of a read without the lock.
  enum class Purpose { eviction, write_back, flush };

  struct Place {
    SlruBank* bank;
    std::size_t way;
  };

  // A buffer that this client has moved to `writing`.
  struct Write {
    Place place;
    std::uint64_t page;
    std::uint64_t lsn;
  };

  // Holds a bank's mutex for a scope.
  class Locked {
   public:
    Locked(SlruBank& bank, ProcessId self) noexcept : bank_(bank) { bank.lock(self); }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    ~Locked() { bank_.unlock(); }

   private:
    SlruBank& bank_;
  };

  SlruBank& bank_of(std::uint64_t page) const noexcept { return banks_[page % banks_.size()]; }

  // Neighbouring banks have neighbouring pages, so that a run of pages spreads over the TLB's sets.
  std::span<std::byte> bytes_at(Place place) const noexcept {
    auto* first = reinterpret_cast<std::byte*>(banks_.data() + banks_.size());
    const auto bank = static_cast<std::size_t>(place.bank - banks_.data());
    return {first + (place.way * banks_.size() + bank) * page_size_, page_size_};
  }

  bool fits_in_page(std::size_t offset, std::size_t size) const noexcept {
    return offset <= page_size_ && size <= page_size_ - offset;
  }

  // Every call starts with one of these two.
  BUFMAP_INLINE bool is_ready_for(std::uint64_t page) const noexcept {
    return page <= Slru::kMaxPage && !origin_.is_inherited() && !holds_page();
  }
  BUFMAP_INLINE Status admit(std::uint64_t page = 0) noexcept {
    if (is_ready_for(page)) [[likely]] {
      return Status::ok;
    }
    if (page > Slru::kMaxPage) {
      return holds_page() ? Status::too_many_pins : Status::no_such_page;
    }
    if (origin_.is_inherited()) {
      return holds_page() ? Status::inherited : join();
    }
    return Status::too_many_pins;
  }

  Attempt try_read(std::uint64_t page, std::size_t offset, std::span<std::byte> out) noexcept;
  Status read_in_full(std::uint64_t page, std::size_t offset, std::span<std::byte> out) noexcept;
  bool try_hold_shared(SlruBank& bank, std::uint64_t page) noexcept;
  Status hold_shared(std::uint64_t page) noexcept;
  Status hold_by_mutex(SlruBank& bank, std::uint64_t page, Access access) noexcept;

  // For readers that have no slot. All but leave_overflow() need the bank's mutex.
  Status overflow(SlruBank& bank) noexcept;
  void leave_overflow() noexcept;
  void recover_overflow(SlruBank& bank) const noexcept;
  std::uint64_t overflow_byte(const SlruBank& bank) const noexcept {
    return (std::uint64_t{1} << 40) + static_cast<std::uint64_t>(&bank - banks_.data());
  }

  BUFMAP_INLINE void begin_changes(SlruBank& bank) const noexcept {
    while (!bank.begin_changes(self_))
      [[unlikely]] { recover_overflow(bank); }
  }

  // These start and end with the bank's mutex held, and unlock it to wait and for I/O.
  Result<std::size_t> bring_in(SlruBank& bank, std::uint64_t page, Access access) noexcept;
  Result<std::size_t> find_or_reserve(SlruBank& bank, std::uint64_t page, Access access,
                                      std::size_t& reserved) noexcept;
  Status load(Place place) noexcept;
  Status settle(Place place, std::uint64_t page, Purpose purpose) noexcept;
  Status clean(Place place, Purpose purpose) noexcept;

  Write begin_write(Place place) const noexcept;
  Status write_out(std::span<const Write> writes, Purpose purpose) noexcept;

  std::span<SlruBank> banks_;
  std::size_t page_size_;
  Origin origin_;
  ProcessId self_ = ProcessId::none;
  Place held_{};
  Lock lock_ = Lock::none;
  BankLock::Slot slot_ = 0;
  bool read_only_;
  Slru::Stats stats_{};
  File overflow_;  // Open while this is a counted reader.
  SlruHeader& header_;
  SlruFiles files_;
  Slru::LogHook flush_log_;
  void* context_;
  std::uint64_t truncated_ = 0;  // The cutoff of this client's last whole truncation.
};

}  // namespace bufmap::detail
