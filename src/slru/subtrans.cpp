// An entry is the 32-bit distance from an xid back to its parent, or 0 for none. Pages are numbered
// from the whole 64-bit xid, so neither entries nor truncation know of wrap-around.
#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/subtrans.hpp>

#include <cstdint>
#include <cstring>
#include <limits>

#include "slru/client.hpp"
#include "slru/xids.hpp"

namespace bufmap {
namespace {

struct alignas(kAlignment) SubtransHeader {  // The SLRU follows.
  static constexpr detail::Format kFormat{detail::magic("bm-subtr"), 1};
  detail::Stamp stamp;
};
static_assert(sizeof(SubtransHeader) == 128);

using Distance = std::uint32_t;
constexpr std::size_t kSubtransPageSize = 8192;
constexpr std::size_t kXidsPerPage = kSubtransPageSize / sizeof(Distance);

Slru::Config slru_config(const SubtransMap::Config& config) {
  return {config.directory, config.buffers, kSubtransPageSize, /*scratch=*/true};
}

std::size_t entry_offset(Xid xid) { return xid % kXidsPerPage * sizeof(Distance); }

// A scratch SLRU lacks a page only after truncation.
Status xid_error(Status status) {
  return status == Status::no_such_page ? Status::bad_xid : status;
}

}  // namespace

Result<std::size_t> SubtransMap::bytes(const Config& config) noexcept {
  const Result<std::size_t> pages = Slru::bytes(slru_config(config));
  return pages ? sizeof(SubtransHeader) + *pages : pages;
}

Result<SubtransMap> SubtransMap::create(Memory memory, const Config& config) noexcept {
  const Result<std::size_t> needed = bytes(config);
  if (const Status status = needed ? detail::check_memory(memory, *needed) : needed.status();
      status != Status::ok) {
    return status;
  }
  const Result<Slru> pages =
      Slru::create(memory.subspan(sizeof(SubtransHeader)), slru_config(config));
  if (!pages) {
    return pages.status();
  }
  std::memset(memory.data(), 0, sizeof(SubtransHeader));
  reinterpret_cast<SubtransHeader*>(memory.data())->stamp.seal(SubtransHeader::kFormat);
  return SubtransMap(*pages);
}

Result<SubtransMap> SubtransMap::open(Memory memory) noexcept {
  const auto header = detail::open_header<SubtransHeader>(memory, SubtransHeader::kFormat);
  const Result<Slru> pages =
      header ? Slru::open(memory.subspan(sizeof(SubtransHeader))) : header.status();
  if (!pages) {
    return pages.status();
  }
  const bool fits = pages->config().page_size == kSubtransPageSize && pages->config().scratch;
  return fits ? Result<SubtransMap>(SubtransMap(*pages)) : Status::corrupt;
}

SubtransMap::Config SubtransMap::config() const noexcept {
  return {pages_.config().directory, pages_.config().buffers};
}

bool SubtransMap::matches(const Config& other) const noexcept {
  return pages_.matches(slru_config(other));
}

Status SubtransMap::follow_move(const Config& other) const noexcept {
  return pages_.follow_move(slru_config(other));
}

Result<SubtransMap::Client> SubtransMap::attach() const noexcept {
  Result<Slru::Client> pages = pages_.attach();
  return pages ? Result<Client>(Client(std::move(pages->state_))) : pages.status();
}

Status SubtransMap::Client::set_parent(Xid xid, Xid parent) noexcept {
  if (!detail::is_assignable(xid) || !detail::is_assignable(parent) || parent >= xid ||
      xid - parent > std::numeric_limits<Distance>::max()) {
    return Status::bad_xid;
  }
  const auto distance = static_cast<Distance>(xid - parent);
  return xid_error(pages_->store(xid / kXidsPerPage, entry_offset(xid), distance));
}

Result<Xid> SubtransMap::Client::parent(Xid xid) noexcept {
  if (!detail::is_assignable(xid)) {
    return Status::bad_xid;
  }
  Distance distance = 0;
  if (const Status status = pages_->read(xid / kXidsPerPage, entry_offset(xid),
                                         std::as_writable_bytes(std::span(&distance, 1)));
      status != Status::ok) {
    return xid_error(status);
  }
  if (distance == 0) {
    return kNoXid;
  }
  const bool sound = distance < xid && detail::is_assignable(xid - distance);
  return sound ? Result<Xid>(xid - distance) : Status::corrupt;
}

Result<Xid> SubtransMap::Client::topmost(Xid xid, Xid oldest) noexcept {
  if (!detail::is_assignable(xid)) {
    return Status::bad_xid;
  }
  while (xid >= oldest) {
    const Result<Xid> next = parent(xid);
    if (!next) {
      return next.status();
    }
    if (*next == kNoXid) {
      break;
    }
    xid = *next;
  }
  return xid;
}

Status SubtransMap::Client::truncate(Xid oldest) noexcept {
  return pages_->truncate(oldest / kXidsPerPage);
}

Result<bool> SubtransMap::Client::is_used_from(Xid xid) noexcept {
  return pages_->is_used_from(xid / kXidsPerPage, entry_offset(xid));
}

Status SubtransMap::Client::recover() noexcept { return pages_->recover(); }

}  // namespace bufmap
