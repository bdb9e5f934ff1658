// Starting reads ahead of their use: finding buffers for a run of blocks. reads.hpp gives the
// states of those buffers, and completes the reads.
#pragma once

#include <algorithm>

#include "pool/eviction.hpp"
#include "pool/reads.hpp"

namespace bufmap::detail::pool {

template <class Design>
class ReadAhead {
 public:
  ReadAhead(Session<Design>& session, Frames<Design>& frames, Reads<Design>& reads,
            Evictor<Design>& evictor) noexcept
      : session_(session), frames_(frames), reads_(reads), evictor_(evictor) {}

  Status prefetch(Tag first, std::size_t count) noexcept;
  ReadLimits limits() const noexcept;
  bool is_mapped(const Tag& tag) noexcept { return session_.lookup(tag) >= 0; }
  std::uint32_t start(const Tag& first, std::uint32_t most, bool is_due) noexcept;

 private:
  void gather(const Tag& first, std::uint32_t most, JoinedRead& read) noexcept;

  Session<Design>& session_;
  Frames<Design>& frames_;
  Reads<Design>& reads_;
  Evictor<Design>& evictor_;
  const Shared<Design>& pool_ = session_.pool;
};

template <class Design>
Status ReadAhead<Design>::prefetch(Tag first, std::size_t count) noexcept {
  if (const Status status = are_blocks(first, count) ? reads_.open_queue() : Status::bad_range;
      status != Status::ok) {
    return status;
  }
  reads_.complete_ended();
  count = std::min(count, static_cast<std::size_t>(pool_.active()));
  if (count > 1) {  // A joined read that ran past the end would fail as a whole.
    const Result<std::uint32_t> blocks = session_.storage.size(first);
    if (!blocks) {
      return blocks.status();
    }
    count = std::min<std::size_t>(count, *blocks - std::min(*blocks, first.block));
  }
  const std::size_t joined = limits().joined;
  for (std::uint32_t step = 1; count != 0 && step != 0; count -= step, first.block += step) {
    const auto most = static_cast<std::uint32_t>(std::min(count, joined));
    step = is_mapped(first) ? 1 : start(first, most, !reads_.has_queue());
  }
  return Status::ok;
}

template <class Design>
ReadLimits ReadAhead<Design>::limits() const noexcept {
  const std::size_t share = session_.replacement.has_ring()
                                ? session_.replacement.ring_size(pool_)
                                : static_cast<std::size_t>(pool_.active()) / 8;
  const auto window = std::max(static_cast<std::uint32_t>(share), 1U);
  const auto longest = [](std::uint32_t pages) {
    return std::clamp<std::uint32_t>(pages, 1, kMaxJoinedPages);
  };
  if (reads_.has_queue()) {
    return {.joined = longest(window / 2), .ahead = window};
  }
  return {.joined = session_.storage.extensions().read_pages != nullptr ? longest(window) : 1,
          .ahead = 0};
}

// Queues one read of up to `most` blocks, and returns how many it has. If it cannot be queued, it
// is made at once if it `is_due`, and otherwise not at all.
template <class Design>
std::uint32_t ReadAhead<Design>::start(const Tag& first, std::uint32_t most, bool is_due) noexcept {
  const bool may_queue = reads_.try_reserve(most);
  if (!may_queue) {
    if (!is_due) {
      return 0;
    }
    reads_.complete_ended();  // Until then, they count against the limit on reading ahead.
  }
  JoinedRead read;
  gather(first, most, read);
  session_.record.reads.add(read.count);
  if (const bool queued = may_queue && reads_.try_queue(read, most); !queued && read.count != 0) {
    reads_.read_now(read);
  }
  return read.count;
}

// Maps blocks to closed buffers, up to the first block that is cached or gets no buffer. All the
// victims are written before any tag is mapped, so that nobody waits for a tag during those writes.
template <class Design>
void ReadAhead<Design>::gather(const Tag& first, std::uint32_t most, JoinedRead& read) noexcept {
  read.first = first;
  std::uint32_t claimed = 0;
  for (; claimed < most && !is_mapped(read.tag(claimed)); ++claimed) {
    const Key key = Key::of(read.tag(claimed));
    const BufferId victim = evictor_.claim_victim(read.tag(claimed), Effort::policy_only);
    if (victim < 0) {
      break;
    }
    if (claimed + 1 < most) {
      // Clients that wait for the evicted page must not sleep through the next victims' writes.
      pool_.descriptor(victim).set_key(key);
      pool_.descriptor(victim).change(~Word{0});
    }
    read.buffers[claimed] = victim;
    read.pages[claimed] = pool_.page(victim);
  }
  read.count = 0;
  for (std::uint32_t i = 0; i < claimed; ++i) {
    if (read.count != i) {
      frames_.free_buffer(read.buffers[i]);
    } else if (const Tag tag = read.tag(i);
               frames_.map_tag(read.buffers[i], tag, pool_.hash(Key::of(tag))) == Status::ok) {
      pool_.descriptor(read.buffers[read.count++]).change(~kWritten, session_.self.writer);
    }
  }
}

}  // namespace bufmap::detail::pool
