// Adding blocks of zeros to a fork.
//
// An extender gathers its buffers before it locks the fork, so that nobody waits while it evicts. A
// spare buffer has kWriter, and is neither valid nor claimed, so nobody takes it or waits for it.
// The new blocks are mapped before the storage grows, so nobody sees one ahead of its maker.
//
// Asking for a fork's size costs a system call. So the extender guesses it: where the fork ended
// last time, or after the cached pages that follow. A storage that checks the guess is not asked.
#pragma once

#include <cstring>

#include "pool/loads.hpp"
#include "pool/range_locks.hpp"

namespace bufmap::detail::pool {

// The block after the last, of the forks that a client has extended lately. Zero means unknown.
class ForkEnds {
 public:
  std::uint32_t& of(const Tag& fork) noexcept {
    Tag& end =
        ends_[(fork.relation + static_cast<std::uint32_t>(fork.fork) * 5) % std::size(ends_)];
    if (!Range::fork(fork).contains(end)) {
      end = fork;
      end.block = 0;
    }
    return end.block;
  }

 private:
  Tag ends_[16] = {};
};

template <class Design>
class Extender {
 public:
  Extender(Session<Design>& session, Pins<Design>& pins, Frames<Design>& frames,
           Finder<Design>& finder, Evictor<Design>& evictor, Loader<Design>& loader,
           ForkEnds& ends) noexcept
      : session_(session),
        pins_(pins),
        frames_(frames),
        finder_(finder),
        evictor_(evictor),
        loader_(loader),
        ends_(ends) {}

  Status extend(const Tag& fork, std::span<Pin> pins) noexcept;

 private:
  Status try_extend(Tag& first, bool trusts_guess, std::span<Pin> pins) noexcept;
  void skip_cached_pages(Tag& tag) noexcept;
  Status gather_spares(Tag fork, std::span<Pin> pins, std::size_t& spare) noexcept;
  Status place_spares(std::span<Pin> pins) noexcept;
  Status add_blocks(Tag& first, bool trusts_guess, std::span<const Pin> pins,
                    std::size_t& mapped) noexcept;
  Status map_new_block(BufferId buffer, const Tag& tag) noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
  Frames<Design>& frames_;
  Finder<Design>& finder_;
  Evictor<Design>& evictor_;
  Loader<Design>& loader_;
  ForkEnds& ends_;
  const Shared<Design>& pool_ = session_.pool;
};

// The pins are empty, and so they are after an error.
template <class Design>
Status Extender<Design>::extend(const Tag& fork, std::span<Pin> pins) noexcept {
  std::uint32_t& end = ends_.of(fork);
  const Result<std::uint32_t> guess = end != 0 ? end : session_.storage.size(fork);
  if (!guess) {
    return guess.status();
  }
  Tag first = fork;
  first.block = *guess;
  // Another client may have added blocks, and a free buffer is chosen to suit the block.
  if (session_.replacement.may_have_free_buffers() && pool_.predicts()) {
    skip_cached_pages(first);
  }
  const bool checks = session_.storage.checks_growth();
  Status status = try_extend(first, checks, pins);
  if (checks && (status == Status::bad_range || status == Status::corrupt ||
                 status == Status::relation_full)) {
    status = try_extend(first, /*trusts_guess=*/false, pins);
  }
  end = status == Status::ok ? first.block + static_cast<std::uint32_t>(pins.size()) : 0;
  return status;
}

template <class Design>
void Extender<Design>::skip_cached_pages(Tag& tag) noexcept {
  constexpr unsigned kMostLookups = 32;  // About the cost of a wrong guess.
  for (unsigned i = 0; i < kMostLookups && pool_.has(session_.lookup(tag)); ++i) {
    ++tag.block;
  }
}

// `first` is a guess, and after a success the first new block.
template <class Design>
Status Extender<Design>::try_extend(Tag& first, bool trusts_guess, std::span<Pin> pins) noexcept {
  const Holding holding(session_.record);
  std::size_t spare = 0, mapped = 0;
  Status status = gather_spares(first, pins, spare);
  if (status == Status::ok && !pins_.has_free_slots(spare)) [[unlikely]] {
    status = place_spares(pins);
  }
  if (status == Status::ok) {
    status = RangeLocks(session_).with_lock(Range::fork(first), RangeUse::extension, [&] {
      return add_blocks(first, trusts_guess, pins, mapped);
    });
  }
  for (std::size_t i = 0; i < spare; ++i) {
    PinName name = name_of(pins[i]);
    const BufferId buffer = name.buffer();
    if (status == Status::ok) {
      // Its zeros are not yet synced.
      status = name.place() == kNowhere
                   ? loader_.finish_load(buffer, kInLock, LockMode::exclusive, kDirty, pins[i])
                   : loader_.finish_elsewhere(buffer, name.place(), name.mode(), kDirty, pins[i]);
      BUFMAP_ASSERT(status == Status::ok);
      continue;
    }
    pins[i] = {};
    pins_.leave(buffer, name.place(), LockMode::none);  // kWriter ends with the claim.
    if (i < mapped) {
      frames_.abandon_load(buffer);
    } else {
      pool_.descriptor(buffer).set(kClaimed | session_.self.claimer);
      frames_.free_buffer(buffer);
    }
  }
  return status;
}

// Puts a spare buffer of zeros in each pin's `buffer`, and counts them in `spare`.
template <class Design>
Status Extender<Design>::gather_spares(Tag fork, std::span<Pin> pins, std::size_t& spare) noexcept {
  for (; spare < pins.size(); ++spare, ++fork.block) {
    const BufferId victim = evictor_.claim_victim(fork, Effort::any);
    if (victim < 0) {
      return Status{victim};
    }
    pins[spare].buffer = victim;
    pool_.descriptor(victim).end_claim(0, session_.self.writer);
    tsan::after_everyone(&pool_.descriptor(victim));
    os::note_write(pool_.page(victim), pool_.config.page_size);
    std::memset(pool_.page(victim), 0, pool_.config.page_size);
  }
  return Status::ok;
}

// No pin may be refused once the fork has grown, so those that will find no slot take a place now.
template <class Design>
[[gnu::noinline]] Status Extender<Design>::place_spares(std::span<Pin> pins) noexcept {
  for (Pin& pin : pins.subspan(pins_.count_free_slots())) {
    Spot spot;
    PinName name = name_of(pin);
    if (const Status status = pins_.enter(pool_.descriptor(pin.buffer), pin.buffer,
                                          LockMode::exclusive, 0, spot, name);
        status != Status::ok) {
      static_cast<void>(recover_when_full(pool_, status));  // For the caller's next try.
      return status;
    }
    set_name(pin, name.with(spot.place(), LockMode::exclusive));
  }
  return Status::ok;
}

// Under the fork's lock. It counts in `mapped` the spares that it has mapped.
template <class Design>
Status Extender<Design>::add_blocks(Tag& first, bool trusts_guess, std::span<const Pin> pins,
                                    std::size_t& mapped) noexcept {
  if (trusts_guess) {
    skip_cached_pages(first);
  }
  const Result<std::uint32_t> blocks = trusts_guess ? first.block : session_.storage.size(first);
  if (!blocks || pins.size() > kLastBlock - *blocks) {
    return blocks ? Status::relation_full : blocks.status();
  }
  first.block = *blocks;
  for (Tag tag = first; mapped < pins.size(); ++mapped, ++tag.block) {
    if (const Status status = map_new_block(pins[mapped].buffer, tag); status != Status::ok) {
      return status;
    }
  }
  return session_.storage.grow_fork(first, static_cast<std::uint32_t>(pins.size()),
                                    pool_.page(pins[0].buffer));
}

// After an error the buffer is still a spare.
template <class Design>
Status Extender<Design>::map_new_block(BufferId buffer, const Tag& tag) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  for (;;) {
    descriptor.set(kClaimed | session_.self.claimer);
    const Status mapped = frames_.try_map(buffer, tag, pool_.hash(Key::of(tag)));
    if (mapped == Status::ok) {
      return Status::ok;
    }
    descriptor.end_claim(kExclusion, 0);
    // A rival is reading past the end of the fork, and will fail. The barrier makes its next try
    // wait for us. If it has a page, the storage has changed behind the pool's back.
    Word seen = 0;
    const Status barred =
        mapped == kLookAgain ? RangeLocks(session_).bar(Range::blocks(tag)) : mapped;
    const Result<BufferId> rival =
        barred == Status::ok ? finder_.await_idle_page(tag, seen) : barred;
    if (!rival || *rival != BUFMAP_NONE) {
      return rival ? Status::corrupt : rival.status();
    }
  }
}

}  // namespace bufmap::detail::pool
