// The scalable lock's layout, and who has which line. The protocol is in biased_lock.hpp.
#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/scalable_lwlock.hpp>

#include "os/process/identity.hpp"

namespace bufmap {
namespace {

using detail::BiasedLock;
using detail::ReaderLine;

static_assert(Placeable<ScalableLWLock>);

// Version 2 records visits, in what was padding. So a lock of version 1 needs only another stamp.
constexpr detail::Format kScalableFormat{detail::magic("bufmapSL"), 2};
constexpr detail::Format kFirstScalableFormat{kScalableFormat.magic, 1};

// The lines follow it.
struct ScalableHeader {
  detail::Stamp stamp;
  std::uint64_t max_clients;
  BiasedLock lock;
};
static_assert(sizeof(ScalableHeader) == 3 * detail::kLineBytes);

}  // namespace

ScalableLWLock::ScalableLWLock(Memory memory, const Config& config) noexcept
    : lock_(&reinterpret_cast<ScalableHeader*>(memory.data())->lock),
      clients_(lock_->clients(static_cast<std::uint32_t>(config.max_clients))) {}

Result<std::size_t> ScalableLWLock::bytes(const Config& config) noexcept {
  if (config.max_clients == 0 || config.max_clients > kMaxClients) {
    return Status::bad_max_clients;
  }
  return sizeof(ScalableHeader) + config.max_clients * sizeof(ReaderLine);
}

Result<ScalableLWLock> ScalableLWLock::create(Memory memory, const Config& config) noexcept {
  const auto header = detail::clear_for<ScalableHeader>(memory, bytes(config));
  if (!header) {
    return header.status();
  }
  (*header)->max_clients = config.max_clients;
  (*header)->stamp.seal(kScalableFormat);
  return ScalableLWLock(memory, config);
}

Result<ScalableLWLock> ScalableLWLock::open(Memory memory) noexcept {
  // The versions are tried in the order in which attach() passes through them.
  auto header = detail::open_header<ScalableHeader>(memory, kFirstScalableFormat);
  if (!header) {
    header = detail::open_header<ScalableHeader>(memory, kScalableFormat);
  }
  if (!header) {
    return header.status();
  }
  const Config config{(*header)->max_clients};
  if (const Status status = detail::check_stored(memory, bytes(config)); status != Status::ok) {
    return status;
  }
  if ((*header)->lock.covered() > config.max_clients) {
    return Status::corrupt;
  }
  return ScalableLWLock(memory, config);
}

// Slots are taken from the lowest, so writers read about as many lines as there have been clients.
Result<ScalableLWLock::Client> ScalableLWLock::attach() const noexcept {
  detail::Stamp& stamp = (reinterpret_cast<ScalableHeader*>(lock_->lines()) - 1)->stamp;
  if (stamp.check(kScalableFormat) != Status::ok) {
    // An earlier release's reader makes no visits, so a recount would take it for dead.
    if (detail::has_live_client(clients_, detail::Release::v0_2)) {
      return Status::layout_version;
    }
    stamp.seal(kScalableFormat);
  }
  Result<detail::ClientSlot> slot = clients_.claim([&] { return recover(); });
  if (!slot) {
    return slot.status();
  }
  lock_->cover(slot->index());
  const bool is_watched = detail::kTrackHolds || detail::tsan::running();
  const Client::State state{
      lock_, &lock_->lines()[slot->index()],
      slot->origin().present_generation() + (is_watched ? Client::kWatched : 0)};
  return Client(state, std::move(*slot));
}

std::size_t ScalableLWLock::recover() const noexcept { return lock_->recover(clients_.count()); }

ScalableLWLock::Client::~Client() { release(); }

bool ScalableLWLock::Client::take_slowly(LockMode wanted, detail::Instant deadline) noexcept {
  if (mode() != LockMode::none) {
    detail::fatal("self-deadlock: the client already holds the lock that it asks for");
  }
  if (slot_.is_inherited()) {
    detail::fatal(message(Status::inherited));
  }
  if (deadline == detail::kNever) {
    detail::before_waiting(state_.lock);
  }
  if (!enter(wanted, deadline)) {
    return false;
  }
  state_.key += bits_of(wanted);
  return detail::after_taking(state_.lock, wanted);
}

bool ScalableLWLock::Client::end_hold(LockMode held) noexcept {
  if (mode() != held) {
    detail::fatal("release of a lock that is not held by this client in that mode");
  }
  detail::before_releasing(state_.lock, held);
  state_.key &= ~kModeBits;
  return !slot_.is_inherited();
}

void ScalableLWLock::Client::give_up_slowly(LockMode held) noexcept {
  if (end_hold(held)) {
    leave(held);
  }
}

void ScalableLWLock::Client::downgrade() noexcept {
  if (end_hold(LockMode::exclusive)) {
    state_.lock->downgrade(*state_.line);
  }
  state_.key += bits_of(LockMode::shared);
  detail::after_taking(state_.lock, LockMode::shared);
}

void ScalableLWLock::Client::release() noexcept BUFMAP_NO_ANALYSIS {
  if (mode() == LockMode::shared) {
    unlock_shared();
  } else if (mode() == LockMode::exclusive) {
    unlock();
  }
}

}  // namespace bufmap
