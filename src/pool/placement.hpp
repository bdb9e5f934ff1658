// Keeping pages in the two preferred buffers that a hit fetches ahead: see locator.hpp.
//
// Placement never decides which pages are cached. A miss takes a preferred buffer only if it is
// free, and otherwise the policy's victim. A page that is then hit a few times has one chance to
// change places with the page of a preferred buffer, unless that page has earned its place there.
//
// A move takes as long as prediction saves in some thirty hits, and a page lasts for about as many
// hits as there are between two misses. So a client that has evicted neither predicts nor moves
// until it has had several hundred hits in a row. A small pool, whose hints stay in the processor's
// cache, does neither at all.
#pragma once

#include "pool/frames.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Placement {
 public:
  Placement(Session<Design>& session, Frames<Design>& frames, Locator& locator) noexcept
      : session_(session), frames_(frames), locator_(locator) {}

  // For a page that the exact lookup found, and no guess did. Returns where to look for it.
  BufferId note_lookup(BufferId buffer, const Key& key) noexcept;
  BufferId claim_preferred(Key key) noexcept;
  // Exchanges the page with what `to` has, unless either is in use or another move is under way.
  bool move(BufferId from, const Key& key, BufferId to) noexcept;
  // For a miss that evicts.
  BUFMAP_INLINE void pause() noexcept { locator_.pause_prediction(pause_); }

 private:
  BufferId try_move_home(BufferId buffer, const Key& key) noexcept;
  bool may_displace(BufferId buffer) const noexcept;
  bool make_way(BufferId buffer) noexcept;
  bool try_close_both(BufferId from, const Key& key, BufferId to) noexcept;

  Session<Design>& session_;
  Frames<Design>& frames_;
  Locator& locator_;
  const Shared<Design>& pool_ = session_.pool;
  const std::uint64_t pause_ = pool_.prediction_pause;
  std::uint32_t mends_ = 0;
};

template <class Design>
[[gnu::noinline]] BufferId Placement<Design>::note_lookup(BufferId buffer,
                                                          const Key& key) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  if (Word seen = 0; !descriptor.is_open_with(key, seen)) {
    return buffer;
  }
  const Position position(key.tag());
  if (BufferId hint = 0; !pool_.hints.find(position, hint) || hint != buffer) {
    pool_.hints.mend(position, buffer, ++mends_);
  }
  const unsigned left = descriptor.hits_to_move();
  if (left == 0 || !locator_.predicts()) {
    return buffer;
  }
  const bool is_home = pool_.homes(key).has(buffer);
  descriptor.set_hits_to_move(is_home ? 0 : left - 1);
  return is_home || left != 1 ? buffer : try_move_home(buffer, key);
}

template <class Design>
[[gnu::noinline]] BufferId Placement<Design>::claim_preferred(Key key) noexcept {
  if (pool_.predicts() && !session_.replacement.has_ring()) {
    const Homes homes = pool_.homes(key);
    for (const BufferId buffer : {homes.first, homes.second}) {
      if (const Word seen = pool_.descriptor(buffer).state();
          (seen & (kValid | kInUse)) == 0 && frames_.try_close(buffer, seen, 0)) {
        session_.replacement.filled(buffer);
        return buffer;
      }
    }
  }
  return BUFMAP_NONE;
}

template <class Design>
BufferId Placement<Design>::try_move_home(BufferId buffer, const Key& key) noexcept {
  const Homes homes = pool_.homes(key);
  for (const bool insists : {false, true}) {
    for (const BufferId to : {homes.first, homes.second}) {
      if ((!insists || make_way(to)) && move(buffer, key, to)) {
        return to;
      }
    }
  }
  return buffer;
}

// Moves the page of one preferred buffer to its other, as in cuckoo hashing.
template <class Design>
bool Placement<Design>::make_way(BufferId buffer) noexcept {
  const Key key = pool_.descriptor(buffer).key();
  const Homes homes = pool_.homes(key);
  return move(buffer, key, homes.first != buffer ? homes.first : homes.second);
}

// Whether the buffer is free, or its page is there by chance or is seldom used.
template <class Design>
bool Placement<Design>::may_displace(BufferId buffer) const noexcept {
  const Descriptor& descriptor = pool_.descriptor(buffer);
  const Word seen = descriptor.state();
  return (seen & kInUse) == 0 && ((seen & kValid) == 0 || !Replacement::was_reused(descriptor) ||
                                  !pool_.homes(descriptor.key()).has(buffer));
}

template <class Design>
bool Placement<Design>::move(BufferId from, const Key& key, BufferId to) noexcept {
  MoveJournal& journal = pool_.control->moves;
  if (from == to || !may_displace(to) || !journal.lock.lock(session_.self, kAtOnce)) {
    return false;
  }
  journal.begin();
  const bool moves = try_close_both(from, key, to);
  if (moves) {
    journal.commit(pool_, from, to);
    journal.finish(pool_, session_.map);
    session_.replacement.swapped(from, to);
    session_.record.moves.add();
    frames_.end_claim(to);
    frames_.end_claim(from);
  }
  journal.end();
  return moves;
}

template <class Design>
bool Placement<Design>::try_close_both(BufferId from, const Key& key, BufferId to) noexcept {
  Descriptor& source = pool_.descriptor(from);
  const Word moving = source.state(), displaced = pool_.descriptor(to).state();
  if ((moving & (kValid | kInUse)) != kValid || (displaced & kInUse) != 0 ||
      !frames_.try_close(from, moving, 0)) {
    return false;
  }
  const bool closes = source.holds(key) && frames_.try_close(to, displaced, 0);
  if (!closes) {
    source.give_up_claim();
  }
  return closes;
}

}  // namespace bufmap::detail::pool
