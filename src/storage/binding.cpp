#include "storage/binding.hpp"

#include <algorithm>

#include "os/wait.hpp"
#include "storage/data_directory.hpp"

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
  Status status = state.commit();
  if (status == Status::ok) {
    tie.token = state.header.token;
    status = durably ? state.file().sync_data() : status;
  }
  return status == Status::sync_failed ? Status::write_failed : status;  // No page is at stake.
}

// A reader excludes nobody, and so a cache that has only had readers may see the files change.
[[gnu::noinline]] Status claim_to_read(const DataDirectory& directory, CacheTie& tie,
                                       std::uint64_t number) {
  const Result<StateLock> state = directory.lock();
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
  for (Backoff backoff(directory.options().timeout);;) {
    const Result<bool> marked = is_in_use(directory.file(), DataDirectory::kWritingRings);
    if (!marked.ok() || !*marked || !backoff.sleep()) {
      return marked.ok() && *marked ? Status::busy : marked.status();
    }
  }
}

// Live clients outrank the boot's id, which some containers fake.
[[gnu::noinline]] Status claim(DataDirectory& directory, CacheTie& tie, const Admission& cache) {
  if (directory.hold_again(cache.number, tie.token)) {
    return Status::ok;
  }
  Result<StateLock> state = directory.lock();
  const Result<bool> shared = state ? is_in_use(state->file()) : state.status();
  if (!shared.ok()) {
    return shared.status();
  }
  StateHeader& header = state->header;
  Status status = !*shared                        ? check_boot(tie, cache)
                  : header.holder != cache.number ? Status::in_use
                                                  : Status::ok;
  if (status != Status::ok || (!*shared && (status = state->reset_leases()) != Status::ok)) {
    return status;
  }
  // Only the cache whose sync has failed can know which pages to write again.
  if (header.cache != cache.id && ((status = outwait_rings(directory)) != Status::ok ||
                                   (status = state->fail_dead_syncs()) != Status::ok)) {
    return status;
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
    if (status = directory.sync_all(/*reread=*/true); status != Status::ok) {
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
  header.round = std::max(header.round, directory.leased_round + 1);
  if (status = state->commit(); status != Status::ok) {
    return status;
  }
  tie.token = tie.next_token = header.token;
  tie.is_renewed &= *shared ? 1 : 0;
  tie.has_had_writers = 1;
  return directory.hold(*state);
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
  const Result<Admission> cache = identity.admit();
  if (!cache) {
    return cache.status();
  }
  const bool writes = directory != nullptr && !directory->is_read_only();
  Status status = writes ? claim(*directory, tie, *cache) : check_boot(tie, *cache);
  if (status == Status::ok && directory != nullptr && !writes) {
    status = claim_to_read(*directory, tie, cache->number);
  }
  if (status != Status::ok) {
    return status;
  }
  return Binding(tie, writes ? directory : nullptr, cache->number, cache->in_recorded_segment);
}

Status Binding::exclude_others(DataDirectory& directory, std::uint64_t number) noexcept {
  CacheTie tie{};
  tie.token = CacheTie::kNoToken;
  return directory.is_read_only() ? Status::ok
                                  : claim(directory, tie, {.id = number, .number = number});
}

// After an error here the token is still valid, or else the cache is stale, which is safe.
Binding::~Binding() {
  if (directory_ == nullptr || !is_own()) {
    return;  // Saving errno for nothing would cost a forked child's attach two page faults.
  }
  const SavedErrno saved;
  if (!directory_->release()) {
    return;
  }
  const auto is_alone = [](const File& state) {
    const Result<bool> shared = is_in_use(state);
    return shared.ok() && !*shared;
  };
  const Result<File> glance = directory_->open_file(DataDirectory::kState, O_RDONLY);
  Result<StateLock> state = glance && is_alone(*glance) ? directory_->lock() : Status::in_use;
  if (state && is_alone(state->file())) {
    static_cast<void>(state->reset_leases());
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

// Such a client cannot sync STATE as it leaves. A wrapper may also reach a copy of the directory.
void Binding::renew_for_caller(StateLock& state) noexcept {
  const std::uint64_t held = caller != nullptr ? caller->tie_->directory.load() : 0;
  if (caller != nullptr && (held == 0 || held == state.directory().identity())) {
    const SavedErrno saved;
    static_cast<void>(renew(state, *caller->tie_, /*durably=*/caller->outlives_boot_));
  }
}

Status Binding::begin_change() const noexcept {
  if (directory_ == nullptr) {
    caller = this;
    return Status::ok;
  }
  if (tie_->is_renewed != 0) {
    if (tie_->changes.exchange(CacheTie::kChanged) != CacheTie::kChanged) {
      try_to_renew();
    }
    return Status::ok;
  }
  Result<StateLock> state = directory_->lock();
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
  Result<StateLock> state = directory_->lock(Timeout::zero());
  return state && renew(*state, *tie_, /*durably=*/false) == Status::ok;
}

}  // namespace bufmap::detail
