// Hits and misses.
#include "slru/client.hpp"

#include <bufmap/detail/os/tsan.hpp>

#include <cstring>

#include "os/process/byte_lock.hpp"

namespace bufmap::detail {
namespace {

template <class Word>
BUFMAP_INLINE void copy_words(const std::byte* from, std::span<std::byte> out) {
  for (std::size_t at = 0; at < out.size(); at += sizeof(Word)) {
    const Word word = reinterpret_cast<const Atomic<Word>*>(from + at)->load(relaxed);
    std::memcpy(&out[at], &word, sizeof word);
  }
}

// Copies bytes that may be changing. A fence after it pairs with the release in store().
BUFMAP_INLINE void copy_racing(const std::byte* from, std::span<std::byte> out) {
  using Word = std::uint32_t;
  if ((reinterpret_cast<std::uintptr_t>(from) | out.size()) % sizeof(Word) == 0) {
    copy_words<Word>(from, out);
  } else {
    copy_words<std::uint8_t>(from, out);
  }
}

}  // namespace

Status SlruClient::join() noexcept {
  const Status status = files_.bind(header_.identity, header_.tie);
  if (status == Status::ok) {
    self_ = os::current_process(&header_);
    origin_ = {};
  }
  return status;
}

// ThreadSanitizer would report the copies that are thrown away, so it gets only the lock.
BUFMAP_INLINE SlruClient::Attempt SlruClient::try_read(std::uint64_t page, std::size_t offset,
                                                       std::span<std::byte> out) noexcept {
  if (tsan::running()) {
    return Attempt::needs_lock;
  }
  SlruBank& bank = bank_of(page);
  const std::uint64_t version = bank.version();
  const std::size_t way = bank.find_valid(page);
  if (way == SlruBank::kAbsent) [[unlikely]] {
    return Attempt::needs_lock;
  }
  copy_racing(bytes_at({&bank, way}).data() + offset, out);
  if (bank.is_unchanged_since(version)) [[likely]] {
    bank.touch(way, 0);
    ++stats_.hits;
    return Attempt::done;
  }
  return Attempt::raced;
}

Status SlruClient::read(std::uint64_t page, std::size_t offset, std::span<std::byte> out) noexcept {
  if (is_ready_for(page) && fits_in_page(offset, out.size()) &&
      try_read(page, offset, out) == Attempt::done) [[likely]] {
    return Status::ok;
  }
  return read_in_full(page, offset, out);
}

// It is out of line, so that a hit makes no call and keeps its values in registers.
[[gnu::noinline]] Status SlruClient::read_in_full(std::uint64_t page, std::size_t offset,
                                                  std::span<std::byte> out) noexcept {
  if (const Status status = admit(page); status != Status::ok) {
    return status;
  }
  if (!fits_in_page(offset, out.size())) {
    return Status::bad_option;
  }
  for (Spin spin;;) {
    const Attempt attempt = try_read(page, offset, out);
    if (attempt == Attempt::done) {
      return Status::ok;
    }
    if (attempt == Attempt::needs_lock || !spin.pause()) {
      break;
    }
  }
  const Status status = hold(page, Access::shared);
  if (status == Status::ok) {
    copy_racing(held_data().data() + offset, out);
    fence(acquire);
    release();
  }
  return status;
}

Status SlruClient::store(std::uint64_t page, std::size_t offset, std::uint32_t word) noexcept {
  BUFMAP_ASSERT(offset < page_size_ && offset % sizeof word == 0);
  const Status status = hold(page, Access::word);
  if (status == Status::ok) {
    mark_dirty(0);  // First, so that a death in between leaves no clean page changed.
    reinterpret_cast<Atomic<std::uint32_t>*>(&held_data()[offset])->store(word, detail::release);
    release();
  }
  return status;
}

BUFMAP_INLINE bool SlruClient::try_hold_shared(SlruBank& bank, std::uint64_t page) noexcept {
  BankLock& lock = bank.reader_lock();
  if (!lock.try_lock_shared(self_, slot_) && !lock.spin_to_lock_shared(self_, slot_)) [[unlikely]] {
    return false;
  }
  const std::size_t way = bank.find_valid(page);
  if (way == SlruBank::kAbsent) [[unlikely]] {
    lock.unlock_shared(slot_);
    return false;
  }
  lock.acquire_for_sanitizer();
  bank.touch(way, 1);
  ++stats_.hits;
  held_ = {&bank, way};
  lock_ = Lock::shared;
  return true;
}

Status SlruClient::hold_shared(std::uint64_t page) noexcept {
  SlruBank& bank = bank_of(page);
  return try_hold_shared(bank, page) ? Status::ok : hold_by_mutex(bank, page, Access::shared);
}

// A reader that comes this way downgrades the lock: were it to let go and start again, its page
// might be evicted every time.
Status SlruClient::hold_by_mutex(SlruBank& bank, std::uint64_t page, Access access) noexcept {
  if (read_only_ && access != Access::shared) [[unlikely]] {
    return Status::read_only;
  }
  bank.lock(self_);
  const std::size_t found = bank.find(page);
  const bool idle =
      found != SlruBank::kAbsent && (bank.state(found) & ~SlruBank::kDirty) == SlruBank::kValid;
  stats_.hits += idle ? 1 : 0;
  const Result<std::size_t> way = idle ? found : bring_in(bank, page, access);
  Status status = way.status();
  if (way && access == Access::shared && !bank.reader_lock().add_reader(self_, slot_)) {
    status = overflow(bank);
  }
  if (status != Status::ok) [[unlikely]] {
    bank.unlock();
    return status;
  }
  bank.touch(*way, 1);
  held_ = {&bank, *way};
  lock_ = access == Access::shared ? Lock::shared : Lock::mutex;
  if (access == Access::shared) {
    bank.unlock();
  } else if (access != Access::word) {
    begin_changes(bank);
    bank.begin_edit(*way);
  }
  if (access == Access::zeroed) {
    const std::span<std::byte> data = held_data();
    os::note_write(data.data(), 1);
    std::memset(data.data(), 0, data.size());
    bank.set_state(*way,
                   (bank.state(*way) & SlruBank::kSyncing) | SlruBank::kValid | SlruBank::kDirty);
  }
  return Status::ok;
}

// In a forked child, this leaves the page to the parent.
void SlruClient::release() noexcept {
  const Lock held = std::exchange(lock_, Lock::none);
  BUFMAP_ASSERT(held != Lock::none);
  if (held == Lock::shared && slot_ == BankLock::kCounted) [[unlikely]] {
    leave_overflow();
  } else if (origin_.is_inherited()) [[unlikely]] {
    return;
  } else if (held == Lock::shared) {
    held_.bank->reader_lock().unlock_shared(slot_);
  } else {
    held_.bank->unlock();
  }
}

// Shared memory has no room to name any number of readers, but the kernel has. A reader that is
// only counted locks its bank's byte of the directory first, and unlocks it last.
[[gnu::cold]] Status SlruClient::overflow(SlruBank& bank) noexcept {
  Result<File> directory = File::open(".", O_RDONLY, files_.directory_descriptor());
  if (!directory || byte_lock(directory->fd(), F_OFD_SETLK, F_RDLCK, overflow_byte(bank)) < 0) {
    return directory ? Status::system : directory.status();
  }
  overflow_ = std::move(*directory);
  bank.reader_lock().add_counted_reader(slot_);
  return Status::ok;
}

[[gnu::cold, gnu::noinline]] void SlruClient::leave_overflow() noexcept {
  if (!origin_.is_inherited()) {
    held_.bank->reader_lock().unlock_shared(slot_);
    // Closing is not enough, since a forked child may share the description.
    byte_lock(overflow_.fd(), F_OFD_SETLK, F_UNLCK, overflow_byte(*held_.bank));
  }
  overflow_ = {};
}

[[gnu::cold]] void SlruClient::recover_overflow(SlruBank& bank) const noexcept {
  if (test_byte_lock(files_.directory_descriptor(), overflow_byte(bank)) == Liveness::dead) {
    bank.reader_lock().forget_counted_readers();
  }
}

// For Access::zeroed, a page that was absent is left `reading`.
Result<std::size_t> SlruClient::bring_in(SlruBank& bank, std::uint64_t page,
                                         Access access) noexcept {
  std::size_t reserved = SlruBank::kAbsent;
  Result<std::size_t> way = find_or_reserve(bank, page, access, reserved);
  if (reserved == SlruBank::kAbsent) [[likely]] {
    return way;
  }
  if (!way || *way != reserved) {
    bank.set_state(reserved, SlruBank::kEmpty);
    return way;
  }
  begin_changes(bank);
  bank.assign(reserved, page);
  const Status status = access == Access::zeroed ? Status::ok : load({&bank, reserved});
  return status == Status::ok ? way : status;
}

// Returns the buffer that has the page, or else `reserved`. Anything may change while the bank is
// unlocked, so each wait or write starts the search again. But nobody can change a victim until it
// is reserved, nor take it afterwards, so one write is enough.
Result<std::size_t> SlruClient::find_or_reserve(SlruBank& bank, std::uint64_t page, Access access,
                                                std::size_t& reserved) noexcept {
  const SlruBank::State blockers =
      SlruBank::kReading | (access == Access::shared ? 0 : SlruBank::kWriting);
  for (;;) {
    std::size_t way = bank.find(page);
    if (const auto state = way == SlruBank::kAbsent ? SlruBank::kEmpty : bank.state(way);
        state != SlruBank::kEmpty) [[likely]] {
      if ((state & blockers) != 0) [[unlikely]] {
        bank.wait_for_io(way, self_);
        continue;
      }
      if ((state & SlruBank::kTorn) != 0 && access != Access::zeroed) [[unlikely]] {
        return Status::client_died;
      }
      ++stats_.hits;
      return way;
    }
    // A truncation that this load misses has yet to visit the bank, and will find the page there.
    if (page < header_.first_page.load(relaxed)) {
      return Status::no_such_page;
    }
    if (reserved != SlruBank::kAbsent) {
      return reserved;
    }

    way = bank.victim();
    const SlruBank::State state = bank.state(way);
    if ((state & SlruBank::kInIo) != 0) {
      bank.wait_for_io(way, self_);
      continue;
    }
    if ((state & SlruBank::kTorn) != 0) {
      return Status::client_died;
    }
    if ((state & SlruBank::kDirty) != 0) {
      if (const Status status = clean({&bank, way}, Purpose::eviction); status != Status::ok) {
        bank.date(way, 1);  // The next miss tries another victim, which may need no write.
        return status;
      }
    }
    bank.reserve(way, self_);
    reserved = way;
  }
}

Status SlruClient::load(Place place) noexcept {
  SlruBank& bank = *place.bank;
  const std::uint64_t page = bank.page(place.way);
  const std::span<std::byte> data = bytes_at(place);
  bank.unlock();

  // A read-only scratch directory still has the files of an earlier cache.
  const bool scratch = header_.scratch != 0;
  os::note_write(data.data(), 1);
  Status status =
      scratch && header_.read_only != 0 ? Status::no_such_page : files_.read(page, data);
  if (status == Status::no_such_page && scratch) {
    std::memset(data.data(), 0, data.size());
    status = Status::ok;
  }

  bank.lock(self_);
  bank.reader_lock().publish_to_sanitizer();
  stats_.reads += status == Status::ok ? 1 : 0;
  bank.set_state(place.way, status == Status::ok ? SlruBank::kValid : SlruBank::kEmpty);
  return status;
}

// The public handles are defined here so that the hit path is inlined into them.
void ReleaseSlruPage::operator()(SlruClient* holder) const noexcept { holder->release(); }

}  // namespace bufmap::detail

namespace bufmap {

using SlruAccess = detail::SlruClient::Access;

void Slru::ExclusivePage::mark_dirty(std::uint64_t lsn) noexcept { hold_->mark_dirty(lsn); }

Status Slru::Client::read(std::uint64_t page, std::size_t offset,
                          std::span<std::byte> out) noexcept {
  return state_->read(page, offset, out);
}

Result<Slru::SharedPage> Slru::Client::read_shared(std::uint64_t page) noexcept {
  if (const Status status = state_->hold(page, SlruAccess::shared); status != Status::ok) {
    return status;
  }
  return SharedPage(state_.get(), state_->held_data());
}

Result<Slru::ExclusivePage> Slru::Client::read_exclusive(std::uint64_t page) noexcept {
  if (const Status status = state_->hold(page, SlruAccess::exclusive); status != Status::ok) {
    return status;
  }
  return ExclusivePage(state_.get(), state_->held_data());
}

Result<Slru::ExclusivePage> Slru::Client::zero(std::uint64_t page) noexcept {
  if (const Status status = state_->hold(page, SlruAccess::zeroed); status != Status::ok) {
    return status;
  }
  return ExclusivePage(state_.get(), state_->held_data());
}

Status Slru::Client::write_back(std::uint64_t page) noexcept { return state_->write_back(page); }
Status Slru::Client::flush() noexcept { return state_->flush(); }
Status Slru::Client::truncate(std::uint64_t page) noexcept { return state_->truncate(page); }
Status Slru::Client::recover() noexcept { return state_->recover(); }
Slru::Stats Slru::Client::stats() const noexcept { return state_->stats(); }

}  // namespace bufmap
