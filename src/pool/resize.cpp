// Shrinking and growing a live pool.
//
// The header says how many buffers are active. A shrink lowers that first, so that misses stop
// choosing the rest, and then retires those from the top down: kRetired bars new pins and claims,
// and the page is evicted once the old ones have gone. A grow lifts kRetired, and then raises the
// count. So outside a resize, a buffer is free and retired exactly if it is not active.
//
// Before a shrink retires any, the pages that the policy would keep longest change places with
// lower ones that it would evict first.
#include <chrono>

#include "memory/mapping.hpp"
#include "os/errors.hpp"
#include "pool/forecast.hpp"
#include "pool/instance.hpp"

namespace bufmap::detail {
namespace pool {
namespace {

// Those who want the page wait too, and one of them may hold the pin, so this is short.
constexpr std::chrono::milliseconds kLongestWaitForPins{200};

Memory pages_between(const SharedPool& pool, BufferId first, BufferId end) {
  return {pool.page(first), pool.page(end)};
}

Status evict_retired(PoolClient& client, BufferId buffer) {
  Descriptor& descriptor = client.session().pool.descriptor(buffer);
  for (std::optional<Backoff> backoff;;) {
    if (const Status status = client.evictor().await_pinned_or_idle(buffer); status != Status::ok) {
      return status;
    }
    FirstError failure;
    if (const Word seen = descriptor.state();
        (seen & (kWriter | kClaimed | kWriting)) == 0 && !descriptor.is_held() &&
        client.evictor().try_evict(buffer, seen, 0, failure)) {
      descriptor.make_free();
      return Status::ok;
    }
    if (failure.any()) {
      return failure.report();
    }
    if (!backoff) {
      backoff.emplace(kLongestWaitForPins);
    } else if (!backoff->sleep()) {
      if (const Status status = recover_after(client.session().pool, Status::page_pinned);
          status != Status::ok) {
        return status;
      }
    }
  }
}

unsigned worth_of(Session<PoolDesign>& session, BufferId buffer) {
  return Forecast(session.pool, session.replacement).worth(buffer);
}

// The cheapest buffers among the first `count`, each offered once.
class Bargains {
 public:
  Bargains(PoolClient& client, BufferId count) : session_(client.session()), count_(count) {}

  // BUFMAP_NONE if all that are left are worth as much as `limit`.
  BufferId next(unsigned limit) {
    for (; worth_ < limit; ++worth_, next_ = 0) {
      while (next_ < count_) {
        if (worth_of(session_, next_++) == worth_) {
          return next_ - 1;
        }
      }
    }
    return BUFMAP_NONE;
  }

 private:
  Session<PoolDesign>& session_;
  BufferId count_, next_ = 0;
  unsigned worth_ = 0;
};

// It gives up on a page that stays in use, which is then evicted as any other.
bool move_down(PoolClient& client, BufferId from, BufferId to) {
  constexpr int kTries = 8;
  Session<PoolDesign>& session = client.session();
  SignedLock& moves = session.pool.control->moves.lock;
  const Key key = session.pool.descriptor(from).key();
  for (int tries = 1; !client.placement().move(from, key, to); ++tries) {
    if (tries == kTries || session.await_lock(moves) != Status::ok) {
      return false;
    }
    moves.unlock();
  }
  return true;
}

// A page that cannot be written would stop the shrink if it moved up.
bool can_make_way(PoolClient& client, BufferId buffer, FirstError& failure) {
  const Descriptor& descriptor = client.session().pool.descriptor(buffer);
  const Word seen = descriptor.state();
  return descriptor.is_idle(seen) &&
         ((seen & kDirty) == 0 || client.evictor().try_clean<0>(buffer, failure) != 0);
}

void keep_best_pages(PoolClient& client, BufferId from, BufferId to) {
  Session<PoolDesign>& session = client.session();
  Bargains lower(client, to);
  FirstError failure;  // After a failed write, only clean pages make way.
  for (unsigned worth = kHighestWorth; worth != 0; --worth) {
    for (BufferId buffer = to; buffer < from; ++buffer) {
      if (worth_of(session, buffer) != worth) {
        continue;
      }
      BufferId home = BUFMAP_NONE;
      do {
        if ((home = lower.next(worth)) == BUFMAP_NONE) {
          return;
        }
      } while (!can_make_way(client, home, failure));
      // The lower page leaves only after the move, or a failed one would cost both pages. It
      // leaves at once, since a move makes it look recent.
      if (move_down(client, buffer, home) &&
          client.evictor().try_evict_idle(buffer, kDirty, failure)) {
        session.pool.descriptor(buffer).make_free();
        session.replacement.freed(buffer);
      }
    }
  }
}

Status shrink(PoolClient& client, BufferId from, BufferId to) {
  const SharedPool& pool = client.session().pool;
  client.reads().complete_all();  // Their buffers are pinned.
  pool.set_active(to);
  keep_best_pages(client, from, to);
  FirstError result;
  BufferId kept = from;
  for (; kept > to; --kept) {
    Descriptor& descriptor = pool.descriptor(kept - 1);
    descriptor.set(kRetired);
    result.note(evict_retired(client, kept - 1));
    if (result.any()) {
      descriptor.change(~kRetired);
      pool.set_active(kept);
      break;
    }
  }
  if (kept != from) {
    note_retired_views(pool);
  }
  result.note(give_back_retired(pool));
  return result.report();
}

Status grow(PoolClient& client, BufferId from, BufferId to) {
  const SharedPool& pool = client.session().pool;
  if (const Status status = refill(pages_between(pool, from, to)); status != Status::ok) {
    const SavedErrno cause;
    static_cast<void>(give_back_retired(pool));
    return status;
  }
  for (BufferId buffer = from; buffer < to; ++buffer) {
    pool.descriptor(buffer).clear(kRetired);
  }
  pool.set_active(to);
  for (BufferId buffer = from; buffer < to; ++buffer) {
    client.session().replacement.freed(buffer);
  }
  return Status::ok;
}

// Every version has them here.
Memory pages_of(Memory memory, const Config& config) {
  const Header& header = *reinterpret_cast<const Header*>(memory.data());
  return memory.subspan(SharedPool::outline(config)->pages - header.pages_shift,
                        config.buffers * config.page_size);
}

}  // namespace
}  // namespace pool

Status refill_shrunken_pool(Memory memory) noexcept {
  const Result<pool::Config> old = SharedPool::config_of(memory);
  const std::size_t active =
      old ? reinterpret_cast<const pool::Header*>(memory.data())->active.load(relaxed) : 0;
  return active != 0 && active < old->buffers
             ? refill(pool::pages_of(memory, *old).subspan(active * old->page_size))
             : Status::ok;
}

void leave_pool_out_of_dumps(Memory memory, const pool::Config& config) noexcept {
  leave_out_of_dumps(pool::pages_of(memory, config));
}

Status resize_pool(PoolClient& client, std::size_t buffers) noexcept {
  const SharedPool& shared = client.session().pool;
  if (client.is_inherited()) {
    return Status::inherited;
  }
  if (buffers == 0 || buffers > shared.config.buffers) {
    return Status::bad_capacity;
  }
  if (shared.is_abandoned()) {
    return Status::client_died;
  }
  pool::SignedLock& resizing = shared.control->resizing;
  Status status = client.session().await_lock(resizing);
  if (status != Status::ok) {
    return status;
  }
  const BufferId from = shared.active(), to = static_cast<BufferId>(buffers);
  status = to <= from ? pool::shrink(client, from, to) : pool::grow(client, from, to);
  // The preferred buffers depend on the size, so every page gets another chance to move.
  if (const BufferId active = shared.active(); active != from) {
    for (BufferId buffer = 0; buffer < active; ++buffer) {
      shared.descriptor(buffer).set_hits_to_move(shared.move_after);
    }
  }
  resizing.unlock();
  return status;
}

}  // namespace bufmap::detail
