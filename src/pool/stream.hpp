// A read stream: decides when to read which of the blocks that were named. read_ahead.hpp reads.
//
// Blocks have positions, in the order of their naming:
//
//   0 ... handed out ... taken_ ... cached or being read ... examined_ ... waiting ... named_
//
// A queued read is completed when the turn of its first page comes, so until then its pages cannot
// be evicted. No read starts until the last of them is handed out, so the stream does not evict
// them afterwards either. A page that is gone all the same, or whose read failed or was revoked, is
// read again by an ordinary get, which also finds the cause of an error.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/lock_mode.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "pool/client.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Stream {
 public:
  using Client = pool::Client<Design>;

  static Result<Stream> open(Client& client, std::uint32_t depth) noexcept {
    if (depth > kMaxReadsInFlight) {
      return Status::bad_option;
    }
    const Status status = client.reads().open_queue();
    return status == Status::ok ? Result<Stream>(Stream(client, depth != 0 ? depth : kUsualDepth))
                                : status;
  }

  Stream(Stream&&) noexcept = default;
  ~Stream() {
    if (!lifeline_.is_cut() && !client_->is_inherited()) {
      client_->reads().complete_all();
    }
  }

  Client& client() const noexcept { return *client_; }

  Status add(const Tag& first, std::size_t count) noexcept {
    lifeline_.require_client();
    if (client_->is_inherited() || !are_blocks(first, count)) {
      return client_->is_inherited() ? Status::inherited : Status::bad_range;
    }
    if (count == 0) {
      return Status::ok;
    }
    Run* last = run_count_ != 0 ? &runs_[run_count_ - 1] : nullptr;
    last_run_grew_ = last != nullptr && first.block != 0 && last->tag_at(named_) == first;
    if (last_run_grew_) {
      last->end += count;
    } else if (const Status status = make_room(); status != Status::ok) {
      return status;
    } else {
      runs_[run_count_++] = {first, named_, named_ + count};
    }
    named_ += count;
    return Status::ok;
  }

  std::optional<Tag> peek() noexcept {
    return taken_ != named_ ? std::optional(seek(taken_run_, taken_).tag_at(taken_)) : std::nullopt;
  }

  // It leaves `pin` alone if no block is left.
  Status next(LockMode mode, bufmap_page& pin) noexcept {
    lifeline_.require_client();
    if (const Status status = client_->may_pin(1); status != Status::ok || taken_ == named_) {
      return status;
    }
    const Tag tag = seek(taken_run_, taken_).tag_at(taken_);
    const Span& oldest = reads_[reads_taken_ % kMaxReadsInFlight];
    if (reads_taken_ == reads_begun_ || oldest.begin >= taken_) {
      look_ahead();
    }
    const bool was_read = reads_taken_ != reads_begun_ && oldest.begin <= taken_;
    examined_ = std::max(examined_, ++taken_);
    if (!was_read) {
      return client_->get(tag, mode, pin);
    }
    reads_taken_ += oldest.end == taken_;
    return client_->get_after_read_ahead(tag, mode, pin);
  }

 private:
  static constexpr std::uint32_t kUsualDepth = 16;

  struct Span {
    std::uint64_t begin, end;
  };
  // Consecutive blocks, and their positions.
  struct Run {
    Tag tag_at(std::uint64_t position) const noexcept {
      return blocks_after(first, position - begin);
    }

    Tag first;
    std::uint64_t begin, end;
  };

  Stream(Client& client, std::uint32_t depth) noexcept : client_(&client), depth_(depth) {}

  // Moves `index` forward to the run that holds `position`.
  const Run& seek(std::size_t& index, std::uint64_t position) const noexcept {
    while (runs_[index].end <= position) {
      ++index;
    }
    return runs_[index];
  }

  // The runs that were handed out are forgotten once they are half of all, so a stream that is fed
  // as it is used stays small.
  Status make_room() noexcept {
    if (taken_run_ != 0 && 2 * taken_run_ >= run_count_) {
      std::copy(&runs_[taken_run_], runs_.data() + run_count_, runs_.data());
      run_count_ -= taken_run_;
      examined_run_ -= std::min(examined_run_, taken_run_);
      taken_run_ = 0;
    }
    return runs_.grow(run_count_ + 1);
  }

  void look_ahead() noexcept {
    const ReadLimits limits = client_->read_ahead().limits();
    while (examined_ != named_ && reads_begun_ - reads_taken_ < depth_) {
      const Run& run = seek(examined_run_, examined_);
      const auto count =
          static_cast<std::uint32_t>(std::min<std::uint64_t>(run.end - examined_, limits.joined));
      // A read that is not yet due waits until it can be as long as it ever will be.
      const bool is_due = examined_ == taken_;
      const bool may_grow = last_run_grew_ && run.end == named_ && count < limits.joined;
      if (!is_due && (may_grow || examined_ + count > taken_ + limits.ahead)) {
        return;
      }
      if (count == 1 && limits.ahead == 0) {
        return;  // A get does as well.
      }
      const Tag first = run.tag_at(examined_);
      if (client_->read_ahead().is_mapped(first)) {
        ++examined_;
      } else if (const std::uint32_t begun = client_->read_ahead().start(first, count, is_due)) {
        reads_[reads_begun_++ % kMaxReadsInFlight] = {examined_, examined_ + begun};
        examined_ += begun;
      } else {
        return;
      }
    }
  }

  Client* client_;
  Lifeline lifeline_ = client_->session().lifeline;
  std::uint32_t depth_;
  std::uint64_t taken_ = 0, examined_ = 0, named_ = 0;

  PrivateArray<Run> runs_;
  std::size_t run_count_ = 0, taken_run_ = 0, examined_run_ = 0;
  bool last_run_grew_ = false;

  // The reads that have a page left to hand out, as a ring.
  Span reads_[kMaxReadsInFlight] = {};
  std::uint64_t reads_taken_ = 0, reads_begun_ = 0;
};

}  // namespace bufmap::detail::pool
