#include "storage/binding.hpp"

#include "storage/unsynced_files.hpp"

namespace bufmap::detail {
namespace {

// The client with no directory whose storage this thread is calling, if a renewal is due.
constinit thread_local const Binding* caller = nullptr;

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
Status renew(StateLock& state, CacheTie& tie, bool durably) {
  if (!has_token(state.header, tie)) {
    return Status::stale;
  }
  tie.token = state.header.token;
  tie.next_token = state.header.token = draw_random();
  BUFMAP_TRY(state.commit());
  tie.token = state.header.token;
  const Status status = durably ? state.file.sync(/*only_data=*/true) : Status::ok;
  return status == Status::sync_failed ? Status::write_failed : status;  // No page is at stake.
}

// A reader excludes nobody, and so a cache that has only had readers may see the files change.
[[gnu::noinline]] Status claim_to_read(const DataDirectory& directory, CacheTie& tie,
                                       std::uint64_t number) {
  const Result<StateLock> state = StateLock::take(directory);
  if (!state || state->header.token == 0) {
    return unless_missing(state.status());
  }
  std::uint64_t none = CacheTie::kNoToken;
  tie.token.compare_exchange_strong(none, state->header.token);
  return tie.has_had_writers == 0 || is_current(state->header, tie, number) ? Status::ok
                                                                            : Status::stale;
}

// Fails with stale if the cache's memory has outlasted the boot of its unsynced changes.
Status check_boot(CacheTie& tie, const Admission& cache) {
  const std::uint32_t boot = boot_of(&tie);
  if (boot != 0 && tie.boot != 0 && tie.boot != boot) {
    if (!cache.in_recorded_segment || tie.changes != CacheTie::kSynced) {
      return Status::stale;
    }
    tie.directory = 0;  // Devices may have other numbers now.
  }
  tie.boot = boot != 0 ? boot : tie.boot.load();
  return Status::ok;
}

// A dead client's queued write may still land, and only its own cache knows on which page.
Status outwait_rings(const DataDirectory& directory) {
  Backoff backoff(directory.options().timeout);
  while (BUFMAP_TRY(is_in_use(directory.file(), DataDirectory::kWritingRings))) {
    if (!backoff.sleep()) {
      return Status::busy;
    }
  }
  return Status::ok;
}

// Live clients outrank the boot's id, which some containers fake.
[[gnu::noinline]] Status claim(DataDirectory& directory, CacheTie& tie, const Admission& cache) {
  const auto is_ours = [&header = directory.header(), &tie, &cache] {
    return header.holder == cache.number && header.token == tie.token;
  };
  if (directory.clients.hold_again(is_ours)) {
    return Status::ok;
  }
  StateLock state = BUFMAP_TRY(StateLock::take(directory));
  StateHeader& header = state.header;
  const bool is_first = !BUFMAP_TRY(is_in_use(state.file));
  if (is_first) {
    BUFMAP_TRY(check_boot(tie, cache));
    BUFMAP_TRY(reset_leases(state));
  } else if (header.holder != cache.number) {
    return Status::in_use;
  }
  // Only the cache whose sync has failed can know which pages to write again.
  if (header.cache != cache.id) {
    BUFMAP_TRY(outwait_rings(directory));
    BUFMAP_TRY(fail_dead_syncs(state));
  }
  const bool needs_repair = header.has_failed != 0 && header.cache != cache.id;
  if (!is_current(header, tie, cache.number) || (needs_repair && tie.token != CacheTie::kNoToken)) {
    return Status::stale;
  }
  // A copy of the directory has the same token.
  const std::uint64_t here = directory.identity();
  if (std::uint64_t seen = 0; !tie.directory.compare_exchange_strong(seen, here) && seen != here) {
    return Status::stale;
  }
  if (needs_repair) {
    BUFMAP_TRY(directory.sync_all(/*reread=*/true));
    header.reported = header.failures;
    header.has_failed = 0;
  }
  if (header.token == 0 || needs_repair) {
    header.token = draw_random();
    header.first_token = header.first_token != 0 ? header.first_token : header.token;
  }
  header.cache = cache.id;
  header.holder = cache.number;
  header.round = std::max(header.round, directory.leased_round + 1);
  BUFMAP_TRY(state.commit());
  tie.token = tie.next_token = header.token;
  tie.is_renewed &= is_first ? 0 : 1;
  tie.has_had_writers = 1;
  return directory.clients.hold(state.file);
}

}  // namespace

void CacheTie::reset() noexcept {
  token = kNoToken;
  boot = boot_of(this);
  changes = kSynced;
}

// The claims are out of line, since their frames would cost every attach a page of stack.
Result<Binding> Binding::make(CacheIdentity& identity, CacheTie& tie,
                              DataDirectory* directory) noexcept {
  const Admission cache = BUFMAP_TRY(identity.admit());
  const bool writes = directory != nullptr && !directory->is_read_only();
  BUFMAP_TRY(writes ? claim(*directory, tie, cache) : check_boot(tie, cache));
  if (directory != nullptr && !writes) {
    BUFMAP_TRY(claim_to_read(*directory, tie, cache.number));
  }
  return Binding(tie, writes ? directory : nullptr, cache);
}

Status Binding::exclude_others(DataDirectory& directory, std::uint64_t number) noexcept {
  CacheTie tie{};
  tie.token = CacheTie::kNoToken;
  return directory.is_read_only() ? Status::ok
                                  : claim(directory, tie, {.id = number, .number = number});
}

// After an error here the token is still valid, or else the cache is stale, which is safe.
Binding::~Binding() {
  if (directory_ == nullptr || !is_own() || !directory_->clients.release()) {
    return;  // Saving errno for nothing would cost a forked child's attach two page faults.
  }
  const SavedErrno saved;
  const auto is_alone = [](const File& state) {
    const Result<bool> shared = is_in_use(state);
    return shared.ok() && !*shared;
  };
  const Result<File> glance = directory_->open_file(Directory::kState, O_RDONLY);
  Result<StateLock> state =
      glance && is_alone(*glance) ? StateLock::take(*directory_) : Status::in_use;
  if (state && is_alone(state->file)) {
    static_cast<void>(reset_leases(*state));
    tie_->directory = 0;
    if (tie_->is_renewed != 0 && !is_synced()) {
      static_cast<void>(renew(*state, *tie_, /*durably=*/false));
    }
    if (cache_.in_recorded_segment) {
      state->unlock();
      static_cast<void>(state->file.sync(/*only_data=*/true));
    }
  }
}

// Such a client cannot sync STATE as it leaves. A wrapper may also reach a copy of the directory.
void Binding::renew_for_caller(StateLock& state) noexcept {
  const std::uint64_t held = caller != nullptr ? caller->tie_->directory.load() : 0;
  if (caller != nullptr && (held == 0 || held == state.directory.identity())) {
    const SavedErrno saved;
    static_cast<void>(renew(state, *caller->tie_, /*durably=*/caller->cache_.in_recorded_segment));
  }
}

Status Binding::begin_change() const noexcept {
  if (directory_ == nullptr) {
    caller = this;
  } else if (tie_->is_renewed == 0) {
    StateLock state = BUFMAP_TRY(StateLock::take(*directory_));
    if (tie_->is_renewed == 0) {
      BUFMAP_TRY(renew(state, *tie_, /*durably=*/true));
      tie_->changes = CacheTie::kChanged;
      tie_->is_renewed = 1;
    }
  } else if (tie_->changes.exchange(CacheTie::kChanged) != CacheTie::kChanged) {
    try_to_renew();
  }
  return Status::ok;
}

void Binding::end_change() const noexcept {
  caller = nullptr;
  tie_->changes = CacheTie::kChanged;
}

std::uint32_t Binding::begin_sync() const noexcept {
  if (is_synced()) {
    return CacheTie::kSynced;
  }
  caller = directory_ == nullptr ? this : nullptr;
  return tie_->changes = static_cast<std::uint32_t>(draw_random());
}

void Binding::end_sync(std::uint32_t mark, Status status) const noexcept {
  caller = nullptr;
  if (status == Status::ok && (directory_ == nullptr || try_to_renew())) {
    tie_->changes.compare_exchange_strong(mark, CacheTie::kSynced);
  }
}

bool Binding::try_to_renew() const noexcept {
  const SavedErrno saved;
  Result<StateLock> state = StateLock::take(*directory_, /*waits=*/false);
  return state && renew(*state, *tie_, /*durably=*/false) == Status::ok;
}

}  // namespace bufmap::detail
