// Predicted frames. A tag names two preferred buffers, where a get looks before it asks the table.
// The first is a fixed stride from that of the block before, so a run of blocks has no collisions
// however long it is, up to the size of the pool. The second is random.
//
// Placement never decides which pages are cached. A miss takes a preferred buffer only if it is
// free, and otherwise the policy's victim. A page that is read often enough then changes places
// with the page of a preferred buffer, unless that page has earned its own place there. It gets one
// chance each time that the policy ages it.
//
// A wrong prediction costs two page walks, and a move is not repaid if its page is soon evicted. So
// a client that has just evicted neither predicts nor moves for a while. Once several gets in a
// hundred miss, it hardly ever does either.
//
// A move closes both buffers, so those who want either page wait and look again. It skips a page
// that is in use, and itself waits for nothing.
#pragma once

#include <cstring>
#include <limits>

#include "pool/frames.hpp"
#include "table/hashed_hints.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Placement {
 public:
  Placement(Session<Design>& session, Frames<Design>& frames) noexcept
      : session_(session), frames_(frames) {}

  // Finds the page's buffer without the exact lookup, if it can. It reads the state, and then the
  // tag.
  bool guess(const Tag& tag, const Key& key, BufferId& buffer, Word& seen) noexcept;
  BufferId claim_preferred(const Key& key) noexcept;
  // Whether a page in the state `seen` is due for try_move_home().
  BUFMAP_INLINE bool may_move(const Descriptor& descriptor, Word seen) const noexcept {
    return (seen & kSettled) == 0 && pause_ == 0 && descriptor.reads() >= pool_.move_after;
  }
  BufferId try_move_home(BufferId buffer, Key key) noexcept;
  // For a miss that is about to evict.
  void pause() noexcept { pause_ = pool_.prediction_pause; }

 private:
  BufferId predict(const Key& key, std::uint64_t hash) noexcept;
  bool may_displace(BufferId buffer) const noexcept;
  bool make_way(BufferId buffer) noexcept;
  bool move(BufferId from, const Key& key, BufferId to) noexcept;
  bool try_move(BufferId from, const Key& key, BufferId to) noexcept;

  Session<Design>& session_;
  Frames<Design>& frames_;
  const Shared<Design>& pool_ = session_.pool;
  std::uint32_t pause_ = 0;       // The gets that are left of it.
  std::uint8_t found_first_ = 0;  // A bit for each recent guess, set if the first choice was right.
};

template <class Design>
BUFMAP_INLINE bool Placement<Design>::guess(const Tag& tag, const Key& key, BufferId& buffer,
                                            Word& seen) noexcept {
  const Shared<Design>& pool = pool_;
  const std::uint64_t hash = pool.hash(key);
  BUFMAP_ASSERT(hash == hashed(session_.map).hash(tag));
  if (pause_ != 0) [[unlikely]] {
    --pause_;
  } else if (pool.predicts()) [[likely]] {
    buffer = predict(key, hash);
    if (pool.descriptor(buffer).is_open_with(key, seen)) [[likely]] {
      return true;
    }
    found_first_ = 0;
  }
  buffer = hashed(session_.map).lookup_hint(tag, hash).value_or(BUFMAP_NONE);
  if (!pool.has(buffer)) [[unlikely]] {
    return false;
  }
  prefetch_for_read(pool.page(buffer));  // Its header's miss overlaps the descriptor's.
  return pool.descriptor(buffer).is_open_with(key, seen);
}

// The likelier of the page's preferred buffers. All the lines that a get may need are asked for at
// once, the table's too, so their cache misses overlap with the page's own.
template <class Design>
BUFMAP_INLINE BufferId Placement<Design>::predict(const Key& key, std::uint64_t hash) noexcept {
  const Shared<Design>& pool = pool_;
  const Choices choices = pool.choices(key);
  const BufferId first = choices.first();
  prefetch_for_read(pool.page(first));
  // While the first choice keeps being right, the other lines would only compete with its own.
  if (found_first_ == std::numeric_limits<std::uint8_t>::max() &&
      pool.descriptor(first).block() == key.block) {
    return first;
  }
  const BufferId second = choices.buffer_at(hash);
  prefetch_for_read(pool.page(second));
  prefetch_for_read(&pool.descriptor(second));
  hashed(session_.map).prefetch(hash);
  const bool is_first = pool.descriptor(first).block() == key.block;
  found_first_ = static_cast<std::uint8_t>(found_first_ * 2 + int{is_first});
  // A branch here would be mispredicted for one page in three.
  return second ^ ((first ^ second) & -BufferId{is_first});
}

template <class Design>
BUFMAP_INLINE BufferId Placement<Design>::claim_preferred(const Key& key) noexcept {
  if (pool_.predicts() && !session_.replacement.has_ring() &&
      session_.replacement.may_have_free_buffers()) {
    const Choices choices = pool_.choices(key);
    for (const BufferId buffer : {choices.first(), choices.second()}) {
      Descriptor& descriptor = pool_.descriptor(buffer);
      if (Word seen = descriptor.state();
          (seen & (kValid | kInUse)) == 0 && descriptor.try_close(seen)) {
        session_.replacement.filled(buffer);
        return buffer;
      }
    }
  }
  return BUFMAP_NONE;
}

// Gives a popular page its chance to move. Returns the buffer in which to look for it.
template <class Design>
[[gnu::noinline]] BufferId Placement<Design>::try_move_home(BufferId buffer, Key key) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  const Choices choices = pool_.choices(key);
  for (const bool insists : {false, true}) {
    for (const BufferId to : {choices.first(), choices.second()}) {
      if (to == buffer) {
        descriptor.settle();
        return buffer;
      }
      if ((!insists || make_way(to)) && move(buffer, key, to)) {
        return to;
      }
    }
  }
  descriptor.settle();
  return buffer;
}

// Moves the page of one preferred buffer to its other, as in cuckoo hashing.
template <class Design>
bool Placement<Design>::make_way(BufferId buffer) noexcept {
  const Key key = pool_.descriptor(buffer).key();
  const Choices choices = pool_.choices(key);
  return move(buffer, key, choices.first() != buffer ? choices.first() : choices.second());
}

template <class Design>
bool Placement<Design>::move(BufferId from, const Key& key, BufferId to) noexcept {
  const Holding holding(session_.record);
  MoveGate& moves = pool_.control->moves;
  if (from == to || !may_displace(to) || !moves.try_begin_move()) {
    return false;
  }
  const bool moved = try_move(from, key, to);
  moves.end_move();
  return moved;
}

// Whether the buffer is free, or its page is there by chance or is seldom read.
template <class Design>
bool Placement<Design>::may_displace(BufferId buffer) const noexcept {
  const Descriptor& descriptor = pool_.descriptor(buffer);
  const Word seen = descriptor.state();
  const bool is_unpopular =
      (seen & kSettled) == 0 && descriptor.reads() == 0 && !Replacement::was_reused(seen);
  return (seen & (kInUse | kSlotted)) == 0 &&
         ((seen & kValid) == 0 || is_unpopular || !pool_.is_preferred(buffer, descriptor.key()));
}

template <class Design>
bool Placement<Design>::try_move(BufferId from, const Key& key, BufferId to) noexcept {
  constexpr Word kObstacles = kInUse | kSlotted;
  constexpr Word kCarried = kDirty | kWritten | kPolicyBits;
  Descriptor& source = pool_.descriptor(from);
  Descriptor& target = pool_.descriptor(to);
  Word moving = source.state(), displaced = target.state();
  if ((moving & (kValid | kObstacles)) != kValid || (displaced & kObstacles) != 0 ||
      !source.try_close(moving)) {
    return false;
  }
  if (!source.holds(key) || !target.try_close(displaced)) {
    source.open();
    return false;
  }
  tsan::after_everyone(&source);
  tsan::after_everyone(&target);
  const bool exchanges = (displaced & kValid) != 0;
  std::byte* const source_page = pool_.page(from);
  std::byte* const target_page = pool_.page(to);
  os::note_write(source_page, pool_.config.page_size);
  os::note_write(target_page, pool_.config.page_size);
  std::byte spare[512];  // The smallest page.
  for (std::size_t at = 0; at < pool_.config.page_size; at += sizeof spare) {
    std::memcpy(spare, target_page + at, sizeof spare);
    std::memcpy(target_page + at, source_page + at, sizeof spare);
    std::memcpy(source_page + at, spare, sizeof spare);
  }
  const auto remap = [&](Descriptor& home, const Key& moved, BufferId old_home, BufferId new_home) {
    home.set_key(moved);
    [[maybe_unused]] const auto was = session_.map.replace(moved.tag(), old_home, new_home);
    BUFMAP_ASSERT(was.ok() && *was == old_home);
  };
  const Key other = target.key();
  remap(target, key, from, to);
  if (exchanges) {
    remap(source, other, to, from);
  }
  pool_.io[from].swap(pool_.io[to]);
  const std::uint32_t reads = source.reads();
  source.set_reads(target.reads());
  target.set_reads(reads);
  session_.replacement.swapped(from, to);
  session_.record.moves.add();
  tsan::writer_publishes(&source);
  tsan::writer_publishes(&target);
  target.open(0, (moving & kCarried) | kSettled);
  if (exchanges) {
    source.open(0, displaced & kCarried);
  } else {
    frames_.free_buffer(from);
  }
  return true;
}

}  // namespace bufmap::detail::pool
