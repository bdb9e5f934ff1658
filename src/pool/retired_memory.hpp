// When the memory of retired buffers may go back to the system.
//
// A view may be read at any time while its client is attached. That read allocates a page which was
// given back, and raises SIGBUS if a quota refuses it. So under a quota the memory stays until each
// client that had taken a view by the last shrink has left.
#pragma once

#include "memory/mapping.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

// For a shrinker that has retired its buffers.
template <class Pool>
void note_retired_views(const Pool& pool) noexcept {
  fence(seq_cst);  // Pairs with the fence in Views::look_up().
  for (ClientRecord& record : std::span(pool.records, pool.clients.count())) {
    std::uint8_t seen = kHasViews;
    record.views().compare_exchange(seen, kHasRetiredViews, relaxed, relaxed);
  }
}

// Under the lock for resizing.
template <class Pool>
Status give_back_retired(const Pool& pool) noexcept {
  const Memory retired(pool.page(pool.active()), pool.page(pool.buffers));
  bool may_be_read = false;
  for (std::uint32_t client = 0; client < pool.clients.count(); ++client) {
    // Pairs with the release in end_views().
    may_be_read |= pool.records[client].views().load(acquire) == kHasRetiredViews &&
                   !pool.clients.owner(client).state().is_free();
  }
  return may_be_read && is_backed_by_quota(retired) ? Status::ok : discard(retired);
}

// For a client that is leaving.
template <class Design>
void end_views(Session<Design>& session) noexcept {
  SignedLock& resizing = session.pool.control->resizing;
  if (session.record.views().exchange(kHasNoViews, release) == kHasRetiredViews &&
      session.await_lock(resizing) == Status::ok) {
    static_cast<void>(give_back_retired(session.pool));
    resizing.unlock();
  }
}

}  // namespace bufmap::detail::pool
