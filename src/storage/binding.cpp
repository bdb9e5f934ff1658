#include "storage/binding.hpp"

#include <algorithm>

#include "os/mix.hpp"
#include "storage/data_directory.hpp"

namespace bufmap::detail {
namespace {

bool has_token(const StateHeader& header, const CacheTie& tie) {
  return header.token != 0 && (header.token == tie.token || header.token == tie.next_token);
}

// A cache of an earlier release has no token. It may have the files until a later cache changes
// them, unless that release had already found it outdated.
bool is_current(const StateHeader& header, const CacheTie& tie, std::uint64_t number) {
  const auto outdates = [&](const std::uint64_t(&former)[2]) {
    return former[0] == number && former[1] != header.changes;
  };
  if (tie.token == 0) {
    return header.token == header.first_token &&
           (header.owner == number || std::ranges::none_of(header.former_owners, outdates));
  }
  return tie.token == CacheTie::kNoToken || has_token(header, tie);
}

// The cache learns of a new token first, so that a death in between leaves it with STATE's.
Status renew(StateFile& state, CacheTie& tie, bool durably) {
  if (!has_token(state.header, tie)) {
    return Status::stale;
  }
  tie.token = state.header.token;
  tie.next_token = state.header.token = draw_random();
  Status status = state.commit();
  if (status == Status::ok) {
    tie.token = state.header.token;
    status = durably ? state.file().sync_data() : status;
  }
  return status == Status::sync_failed ? Status::write_failed : status;  // No page is at stake.
}

// A reader excludes nobody, and so a cache that has only had readers may see the files change.
Status claim_to_read(const DataDirectory& directory, CacheTie& tie, std::uint64_t number) {
  const Result<StateFile> state = directory.lock();
  if (!state && state.status() != Status::not_found) {
    return state.status();
  }
  if (!state || state->header.token == 0) {
    return Status::ok;
  }
  std::uint64_t none = CacheTie::kNoToken;
  tie.token.compare_exchange_strong(none, state->header.token);
  return tie.has_had_writers == 0 || is_current(state->header, tie, number) ? Status::ok
                                                                            : Status::stale;
}

// Live clients outrank `is_outdated`, since some containers fake the boot's id.
Status claim(DataDirectory& directory, CacheTie& tie, const Admission& cache, bool is_outdated) {
  Result<File> own = directory.open_file(StateFile::kName, O_RDONLY);
  Result<StateFile> state =
      unless_missing(own.status()) == Status::ok ? directory.lock() : own.status();
  const Result<FileInfo> home = state && own ? directory.file().info()
                                : state      ? Status::stale
                                             : state.status();
  const Result<bool> shared = home ? is_in_use(state->file()) : home.status();
  if (!shared.ok()) {
    return shared.status();
  }
  StateHeader& header = state->header;
  if (*shared && header.holder != cache.number) {
    return Status::in_use;
  }
  // Only the cache whose sync has failed can know which pages to write again.
  state->count_dead(~std::uint64_t{0});
  const bool needs_repair = header.has_failed != 0 && header.cache != cache.id;
  if ((is_outdated && !*shared) || !is_current(header, tie, cache.number) ||
      (needs_repair && tie.token != CacheTie::kNoToken)) {
    return Status::stale;
  }
  // A copy of the directory has the same token.
  const std::uint64_t here = mix(home->st_dev, home->st_ino) | 1;
  if (std::uint64_t seen = 0; !tie.directory.compare_exchange_strong(seen, here) && seen != here) {
    return Status::stale;
  }
  if (needs_repair) {
    if (const Status status = directory.sync_all(/*reread=*/true); status != Status::ok) {
      return status;
    }
    header.reported = header.failures;
    header.has_failed = 0;
  }
  if (header.token == 0 || needs_repair) {
    header.token = draw_random();
    header.first_token = header.first_token != 0 ? header.first_token : header.token;
  }
  header.cache = cache.id;
  header.holder = cache.number;
  if (const Status status = state->commit(); status != Status::ok) {
    return status;
  }
  tie.token = tie.next_token = header.token;
  tie.is_renewed &= *shared ? 1 : 0;
  tie.has_had_writers = 1;
  return directory.hold(std::move(*own));
}

}  // namespace

void CacheTie::reset() noexcept {
  token = kNoToken;
  boot = boot_of(this);
  changes = kSynced;
}

Result<Binding> Binding::make(CacheIdentity& identity, CacheTie& tie,
                              DataDirectory* directory) noexcept {
  const Result<Admission> cache = identity.admit();
  if (!cache) {
    return cache.status();
  }
  const bool has_rebooted = tie.boot != 0 && cache->boot != 0 && tie.boot != cache->boot;
  const bool is_outdated =
      has_rebooted && (!cache->in_recorded_segment || tie.changes != CacheTie::kSynced);
  if (has_rebooted && !is_outdated) {
    tie.directory = 0;  // Devices may have other numbers now.
  }
  const bool writes = directory != nullptr && !directory->is_read_only();
  const Status status = writes                 ? claim(*directory, tie, *cache, is_outdated)
                        : is_outdated          ? Status::stale
                        : directory != nullptr ? claim_to_read(*directory, tie, cache->number)
                                               : Status::ok;
  if (status != Status::ok) {
    return status;
  }
  if (cache->boot != 0 && !is_outdated) {
    tie.boot = cache->boot;
  }
  return Binding(tie, writes ? directory : nullptr, cache->number, cache->in_recorded_segment);
}

Status Binding::exclude_others(DataDirectory& directory, std::uint64_t number) noexcept {
  CacheTie tie{};
  tie.token = CacheTie::kNoToken;
  return directory.is_read_only() ? Status::ok
                                  : claim(directory, tie, {.id = number, .number = number}, false);
}

// After an error here the token is still valid, or else the cache is stale, which is safe.
Binding::~Binding() {
  const SavedErrno saved;
  if (directory_ == nullptr || is_inherited() || !directory_->release()) {
    return;
  }
  Result<StateFile> state = directory_->lock();
  const Result<bool> shared = state ? is_in_use(state->file()) : state.status();
  if (shared.ok() && !*shared) {
    tie_->directory = 0;
    if (tie_->is_renewed != 0 && !is_synced()) {
      static_cast<void>(renew(*state, *tie_, /*durably=*/false));
    }
    if (outlives_boot_) {
      state->unlock();
      static_cast<void>(state->file().sync_data());
    }
  }
}

Status Binding::begin_change() const noexcept {
  if (tie_->is_renewed != 0) {
    if (tie_->changes.exchange(CacheTie::kChanged) != CacheTie::kChanged) {
      try_to_renew();
    }
    return Status::ok;
  }
  Result<StateFile> state = directory_->lock();
  if (!state || tie_->is_renewed != 0) {
    return state.status();
  }
  const Status status = renew(*state, *tie_, /*durably=*/true);
  if (status == Status::ok) {
    tie_->changes = CacheTie::kChanged;
    tie_->is_renewed = 1;
  }
  return status;
}

std::uint32_t Binding::begin_sync() const noexcept {
  return is_synced() ? CacheTie::kSynced
                     : tie_->changes = static_cast<std::uint32_t>(draw_random());
}

void Binding::end_sync(std::uint32_t mark) const noexcept {
  if (tie_->changes.compare_exchange_strong(mark, CacheTie::kSynced) && directory_ != nullptr &&
      tie_->is_renewed != 0) {
    try_to_renew();
  }
}

void Binding::try_to_renew() const noexcept {
  const SavedErrno saved;
  if (Result<StateFile> state = directory_->lock(Timeout::zero())) {
    static_cast<void>(renew(*state, *tie_, /*durably=*/false));
  }
}

}  // namespace bufmap::detail
