// Writing pages out, truncation and recovery.
#include <algorithm>
#include <array>

#include "slru/client.hpp"

namespace bufmap::detail {
namespace {

// It needs no lock: a change that came before the call shows in a state until it is durable, and
// an edit in the version.
bool may_need_flush(const SlruBank& bank) {
  constexpr SlruBank::State kSettled = SlruBank::kValid | SlruBank::kReading;
  unsigned states = bank.version() % 2 != 0 ? SlruBank::kDirty : 0;
#pragma GCC unroll 8
  for (std::size_t way = 0; way < SlruBank::kWays; ++way) {
    states |= bank.state(way);
  }
  return (states | kSettled) != kSettled;
}

}  // namespace

SlruClient::Write SlruClient::begin_write(Place place) const noexcept {
  place.bank->begin_write(place.way, self_);
  return {place, place.bank->page(place.way), place.bank->lsn(place.way)};
}

// Writes an idle, dirty buffer. A flush adds every other such buffer of its file, since they can
// share one sync.
Status SlruClient::clean(Place place, Purpose purpose) noexcept {
  std::array<Write, Slru::kSegmentPages> writes;
  std::size_t count = 0;
  writes[count++] = begin_write(place);
  place.bank->unlock();

  for (std::size_t i = 0; purpose == Purpose::flush && i < Slru::kSegmentPages; ++i) {
    const std::uint64_t page = segment_of(writes[0].page) * Slru::kSegmentPages + i;
    SlruBank& bank = bank_of(page);
    const Locked locked(bank, self_);
    const std::size_t way = bank.find(page);
    if (way != SlruBank::kAbsent && bank.state(way) == (SlruBank::kValid | SlruBank::kDirty)) {
      writes[count++] = begin_write({&bank, way});
    }
  }

  const std::span<const Write> batch(writes.data(), count);
  const Status status = write_out(batch, purpose);
  for (const Write& each : batch.subspan(1)) {
    const Locked locked(*each.place.bank, self_);
    each.place.bank->end_write(each.place.way, status == Status::ok);
  }
  place.bank->lock(self_);
  place.bank->end_write(place.way, status == Status::ok);
  return status;
}

// The log first, then the pages, then the sync.
Status SlruClient::write_out(std::span<const Write> writes, Purpose purpose) noexcept {
  const std::uint64_t lsn = std::ranges::max(writes, {}, &Write::lsn).lsn;
  if (lsn != 0 && (flush_log_ == nullptr || flush_log_(context_, lsn) != 0)) {
    return Status::log_flush_failed;
  }

  std::array<SlruFiles::Page, Slru::kSegmentPages> pages;
  std::ranges::transform(writes, pages.begin(), [this](const Write& each) {
    return SlruFiles::Page{each.page, bytes_at(each.place)};
  });
  return files_.write(std::span(pages).first(writes.size()), [&] {
    stats_.writes += writes.size();
    if (purpose == Purpose::eviction) {
      return;  // It stays `writing`: a change during the sync would cost the miss another write.
    }
    for (const Write& each : writes) {
      const Locked locked(*each.place.bank, self_);
      each.place.bank->set_state(each.place.way, SlruBank::kValid | SlruBank::kSyncing);
    }
  });
}

// Makes `page` durable, unless it leaves its buffer first, which only a durable page does. Another
// client's write is waited for, since it may yet fail.
Status SlruClient::settle(Place place, std::uint64_t page, Purpose purpose) noexcept {
  SlruBank& bank = *place.bank;
  for (; bank.page(place.way) == page; bank.wait_for_io(place.way, self_)) {
    const SlruBank::State state = bank.state(place.way);
    if ((state & (SlruBank::kWriting | SlruBank::kSyncing)) == 0) {
      return (state & SlruBank::kTorn) != 0    ? Status::client_died
             : (state & SlruBank::kDirty) != 0 ? clean(place, purpose)
                                               : Status::ok;
    }
  }
  return Status::ok;
}

Status SlruClient::write_back(std::uint64_t page) noexcept {
  if (const Status status = admit(page); status != Status::ok) {
    return status;
  }
  SlruBank& bank = bank_of(page);
  const Locked locked(bank, self_);
  const std::size_t way = bank.find(page);
  return way == SlruBank::kAbsent ? Status::ok : settle({&bank, way}, page, Purpose::write_back);
}

// A torn page does not keep the others from being written.
Status SlruClient::flush() noexcept {
  if (const Status status = admit(); status != Status::ok) {
    return status;
  }
  Status outcome = Status::ok;
  for (SlruBank& bank : banks_) {
    if (!may_need_flush(bank)) {
      continue;
    }
    const Locked locked(bank, self_);
    for (std::size_t way = 0; way < SlruBank::kWays; ++way) {
      const Status status = settle({&bank, way}, bank.page(way), Purpose::flush);
      if (status == Status::client_died) {
        outcome = status;
      } else if (status != Status::ok) {
        return status;
      }
    }
  }
  return outcome;
}

// Bars the old pages, then empties their buffers, then removes their files. By the last step no
// write of an old page is under way or can begin, so no file comes back. So the next call need
// look only at the pages from this one's cutoff on.
Status SlruClient::truncate(std::uint64_t page) noexcept {
  if (const Status status = admit(page); status != Status::ok || read_only_) {
    return status != Status::ok ? status : Status::read_only;
  }
  const std::uint64_t cutoff = segment_of(page) * Slru::kSegmentPages;
  if (cutoff <= truncated_) {
    return Status::ok;
  }
  std::uint64_t first = header_.first_page.load(relaxed);
  while (first < cutoff && !header_.first_page.compare_exchange(first, cutoff, relaxed, relaxed)) {
  }

  for (std::uint64_t i = 0; i < std::min<std::uint64_t>(cutoff - truncated_, banks_.size()); ++i) {
    SlruBank& bank = bank_of(truncated_ + i);
    const Locked locked(bank, self_);
    for (std::size_t way = 0; way < SlruBank::kWays; ++way) {
      while (bank.page(way) < cutoff && (bank.state(way) & SlruBank::kInIo) != 0) {
        bank.wait_for_io(way, self_);
      }
      if (bank.page(way) < cutoff) {
        bank.set_state(way, SlruBank::kEmpty);
      }
    }
  }
  const Status status = files_.remove_before(segment_of(cutoff), segment_of(truncated_));
  truncated_ = status == Status::ok ? cutoff : truncated_;
  return status;
}

// Only a page that has been written has a file, so the last file stands for all.
Result<bool> SlruClient::is_used_from(std::uint64_t first, std::size_t offset) noexcept {
  Status status = Status::ok;
  bool used = first < header_.first_page.load(relaxed);
  const auto look_at = [&](std::uint64_t page) {
    for (std::size_t at = page == first ? offset : 0;
         page >= first && page != kNoPage && at < page_size_ && !used && status == Status::ok;) {
      std::array<std::byte, 512> part{};
      const std::size_t bytes = std::min(part.size(), page_size_ - at);
      status = read(page, at, std::span(part).first(bytes));
      used = status == Status::ok && part != decltype(part){};
      at += bytes;
    }
  };
  for (const SlruBank& bank : banks_) {
    for (std::size_t way = 0; way < SlruBank::kWays; ++way) {
      look_at((bank.state(way) & SlruBank::kValid) != 0 ? bank.page(way) : kNoPage);
    }
  }
  const Result<std::uint64_t> end = status == Status::ok ? files_.end_page() : status;
  for (std::uint64_t back = 1; end && *end != 0 && back <= Slru::kSegmentPages; ++back) {
    look_at(*end - back);
  }
  status = status == Status::ok ? end.status() : status;
  return status == Status::ok ? Result<bool>(used) : status;
}

Status SlruClient::recover() noexcept {
  if (const Status status = admit(); status != Status::ok) {
    return status;
  }
  bool whole = true;
  for (SlruBank& bank : banks_) {
    bank.reader_lock().recover(self_);
    const Locked locked(bank, self_);
    whole = bank.recover_io(self_) && whole;
  }
  return whole ? Status::ok : Status::client_died;
}

}  // namespace bufmap::detail
