#include "storage/unsynced_files.hpp"

#include "os/errors.hpp"
#include "os/wait.hpp"

namespace bufmap::detail {
namespace {

// An entry's word: 26 bits of finished changes, 18 of times freed, two flags and 18 of writers.
constexpr std::uint64_t kOneWriter = 1, kWriterBits = (kOneWriter << 18) - 1;
constexpr std::uint64_t kFillingBit = kOneWriter << 18, kUnsyncedBit = kOneWriter << 19;
constexpr std::uint64_t kOneChange = kOneWriter << 38;
constexpr std::uint64_t kOneFreeing = kOneWriter << 20, kFreeingBits = kOneChange - kOneFreeing;

constexpr std::uint64_t kErrnoBits = 0xFFFF;

}  // namespace

bool UnsyncedFiles::Dirty::has_writers() const noexcept { return (word & kWriterBits) != 0; }

void UnsyncedFiles::Dirty::forget() const noexcept {
  if (std::uint64_t expected = word; !has_writers()) {
    entry->word_.compare_exchange_strong(expected, (word + kOneFreeing) & kFreeingBits);
  }
}

std::optional<UnsyncedFiles::Dirty> UnsyncedFiles::Entry::look() noexcept {
  for (std::uint64_t word = word_; (word & kUnsyncedBit) != 0;) {
    const std::uint64_t rest = group_and_fork_;
    const FileId id{number_, static_cast<std::uint32_t>(rest >> 32),
                    static_cast<std::uint32_t>(rest)};
    const std::uint64_t before = std::exchange(word, word_);
    if (((before ^ word) & kFreeingBits) == 0) {
      return Dirty{this, word, id};
    }
  }
  return std::nullopt;
}

UnsyncedFiles::Change UnsyncedFiles::Entry::begin_change() noexcept {
  std::uint64_t word = word_;
  while (!word_.compare_exchange_weak(word, (word | kUnsyncedBit) + kOneWriter)) {
  }
  return Change(this);
}

void UnsyncedFiles::EndChange::operator()(Entry* entry) const noexcept {
  [[maybe_unused]] const std::uint64_t word = entry->word_.fetch_add(kOneChange - kOneWriter);
  BUFMAP_ASSERT((word & kUnsyncedBit) != 0 && (word & kWriterBits) != 0);
}

bool UnsyncedFiles::Entry::try_join(const FileId& id) noexcept {
  for (std::optional<Dirty> dirty; (dirty = look()) && dirty->id == id;) {
    if (word_.compare_exchange_weak(dirty->word, dirty->word + kOneWriter)) {
      return true;
    }
  }
  return false;
}

bool UnsyncedFiles::Entry::try_fill(const FileId& id) noexcept {
  std::uint64_t word = word_;
  if ((word & (kFillingBit | kUnsyncedBit)) != 0 ||
      !word_.compare_exchange_strong(word, word | kFillingBit)) {
    return false;
  }
  number_ = id.number;
  group_and_fork_ = std::uint64_t{id.group} << 32 | id.fork;
  word_ = (word | kUnsyncedBit) + kOneWriter;
  return true;
}

// A holder that is stopped, or whose death cannot be told, loses its turn when the time is up.
void UnsyncedFiles::Entry::take_turn(ProcessId self, Timeout timeout) noexcept {
  std::optional<Backoff> backoff;
  for (ProcessId holder = ProcessId::none; !syncer_.compare_exchange_strong(holder, self);) {
    if (holder != ProcessId::none && !native::is_dead(holder, this) &&
        (backoff ? *backoff : backoff.emplace(timeout)).sleep()) {
      holder = ProcessId::none;
    }
  }
}

// After a power failure the bytes may be any mixture of old ones. A needless entry does no harm.
void UnsyncedFiles::reset() noexcept {
  const auto reset_entry = [](Entry& entry) {
    if (entry.word_ != 0 || entry.syncer_ != ProcessId::none) {  // Most pages then stay clean.
      entry.word_ &= kUnsyncedBit;
      entry.syncer_ = ProcessId::none;
    }
  };
  reset_entry(names_);
  reset_entry(all_files_);
  for (Entry& entry : entries_) {
    reset_entry(entry);
  }
}

std::span<UnsyncedFiles::Entry> UnsyncedFiles::entries_for(const FileId& id) noexcept {
  return entries().subspan(id.hash() % (kEntries - kWays + 1), kWays);
}

std::optional<UnsyncedFiles::Dirty> UnsyncedFiles::find(const FileId& id) noexcept {
  for (Entry& entry : entries_for(id)) {
    if (const std::optional<Dirty> dirty = entry.look(); dirty && dirty->id == id) {
      return dirty;
    }
  }
  return std::nullopt;
}

UnsyncedFiles::Change UnsyncedFiles::begin_change(const FileId& id) noexcept {
  const std::span<Entry> candidates = entries_for(id);
  for (Entry& entry : candidates) {
    if (entry.try_join(id)) {
      return Change(&entry);
    }
  }
  for (Entry& entry : candidates) {
    if (entry.try_fill(id) || entry.try_join(id)) {
      return Change(&entry);
    }
  }
  return nullptr;
}

Status UnsyncedFiles::sync(const Dirty& dirty, const File& file, Timeout timeout) noexcept {
  Entry& entry = *dirty.entry;
  ProcessId self = native::current_process(this);
  entry.take_turn(self, timeout);
  const bool freed = ((entry.word_ ^ dirty.word) & kFreeingBits) != 0;
  const Status status = freed ? Status::ok : sync(file);
  entry.syncer_.compare_exchange_strong(self, ProcessId::none);
  if (status == Status::ok) {
    dirty.forget();
  }
  return status;
}

Status UnsyncedFiles::sync(const File& file) noexcept {
  const Status status = file.sync();
  if (status != Status::ok) {
    const std::uint64_t cause = static_cast<std::uint64_t>(errno) & kErrnoBits;
    for (SyncFailures seen = failures_;;) {
      const std::uint64_t count = (static_cast<std::uint64_t>(seen) | kErrnoBits) + 1;
      if (failures_.compare_exchange_weak(seen, SyncFailures{count | cause})) {
        break;
      }
    }
  }
  return status;
}

Status UnsyncedFiles::report_failures(SyncFailures since) noexcept {
  const SyncFailures now = failures_;
  if (now == since) {
    return Status::ok;
  }
  reported_ = now;  // If a racing report makes this go back, a failure is only reported twice.
  const auto cause = static_cast<int>(static_cast<std::uint64_t>(now) & kErrnoBits);
  return status_of_failed_sync(cause);
}

}  // namespace bufmap::detail
