// Building, opening and joining a proc array.
#include <bufmap/procarray.hpp>
#include <bufmap/subtrans.hpp>

#include <optional>

#include "os/process/identity.hpp"
#include "procarray/backend.hpp"
#include "procarray/shared.hpp"

namespace bufmap {

using detail::ProcArrayHeader;
using detail::SharedProcArray;

namespace {

detail::ProcArrayRecord record_of(const ProcArray::Config& config) {
  return {config.max_clients, config.first_xid, config.cached_subxids, config.max_xid_age};
}

// Release 0.1 would misread a marked xmin, so none of its processes may be using the array.
Status upgrade(const SharedProcArray& array) {
  detail::Stamp& stamp = array.header().stamp;
  if (stamp.check(ProcArrayHeader::kFormat) == Status::ok) {
    return Status::ok;
  }
  if (detail::has_live_client(array.clients(), detail::Release::v0_1)) {
    return Status::layout_version;
  }
  stamp.seal(ProcArrayHeader::kFormat);
  return Status::ok;
}

}  // namespace

Result<std::size_t> ProcArray::bytes(const Config& config) noexcept {
  if (config.max_clients == 0 || config.max_clients > kMaxClients) {
    return Status::bad_max_clients;
  }
  if (!detail::is_assignable(config.first_xid) || config.first_xid >= detail::kFirstXidLimit) {
    return Status::bad_xid;
  }
  if (config.cached_subxids == 0 || config.cached_subxids > kMaxCachedSubxids ||
      config.max_xid_age == 0 || config.max_xid_age > kMaxXidAge) {
    return Status::bad_option;
  }
  return SharedProcArray::bytes(record_of(config));
}

Result<ProcArray> ProcArray::create(Memory memory, const Config& config) noexcept {
  const auto cleared = detail::clear_for<ProcArrayHeader>(memory, bytes(config));
  if (!cleared) {
    return cleared.status();
  }
  ProcArrayHeader* header = *cleared;
  header->config = record_of(config);
  header->next_xid.store(config.first_xid, detail::relaxed);
  header->xmax = config.first_xid;
  header->horizon.store(config.first_xid, detail::relaxed);
  header->stamp.seal(ProcArrayHeader::kFormat);
  return ProcArray(header);
}

Result<ProcArray> ProcArray::open(Memory memory) noexcept {
  // The versions are tried in the order in which upgrade() passes through them.
  auto header = detail::open_header<ProcArrayHeader>(memory, ProcArrayHeader::kFirstFormat);
  if (!header) {
    header = detail::open_header<ProcArrayHeader>(memory, ProcArrayHeader::kFormat);
  }
  const Status status =
      header ? detail::check_stored(memory, bytes(ProcArray(*header).config())) : header.status();
  return status == Status::ok ? Result<ProcArray>(ProcArray(*header)) : status;
}

ProcArray::Config ProcArray::config() const noexcept {
  const detail::ProcArrayRecord& stored = header_->config;
  return {stored.max_clients, stored.first_xid, stored.cached_subxids, stored.max_xid_age};
}

Result<ProcArray::Client> ProcArray::join(const SubtransMap* parents) const noexcept {
  std::optional<SubtransMap::Client> map;
  if (parents != nullptr) {
    Result<SubtransMap::Client> attached = parents->attach();
    if (!attached) {
      return attached.status();
    }
    map = std::move(*attached);
    // An earlier array's map would give parents to xids that are yet to be assigned. If another
    // joiner has set the flag meanwhile, they are this array's: the load pairs with its store.
    const auto is_fit = [&] { return header_->has_map.load(detail::acquire) != 0; };
    const Result<bool> used = is_fit() ? false : map->is_used_from(next_xid());
    if ((!used.ok() || *used) && !is_fit()) {
      return used.ok() ? Status::stale : used.status();
    }
    header_->has_map.store(1, detail::release);
  }

  const SharedProcArray array(*header_);
  if (const Status status = upgrade(array); status != Status::ok) {
    return status;
  }
  Result<detail::ClientSlot> slot = array.clients().claim([&] { return recover(); });
  if (!slot || check() != Status::ok) {
    return check() != Status::ok ? check() : slot.status();
  }
  auto backend = detail::make_private<detail::Backend>(array, std::move(*slot), std::move(map));
  if (!backend) {
    return Status::out_of_memory;
  }
  return Client(std::move(backend));
}

Xid ProcArray::oldest_xmin() const noexcept {
  const auto oldest = SharedProcArray(*header_).horizons_for_visitor();
  return oldest ? oldest->oldest_xmin : cached_oldest_xmin();
}

Xid ProcArray::cached_oldest_xmin() const noexcept {
  const Xid horizon = header_->horizon.load(detail::acquire);  // Pairs with that in horizons().
  detail::tsan::after_writers(&header_->horizon);
  return horizon;
}

Xid ProcArray::oldest_xid_in_use() const noexcept {
  const auto oldest = SharedProcArray(*header_).horizons_for_visitor();
  return oldest ? oldest->oldest_in_use : header_->config.first_xid;
}

Xid ProcArray::next_xid() const noexcept {
  return header_->next_xid.load(detail::acquire);  // Pairs with the release in assign().
}

std::size_t ProcArray::recover() const noexcept { return SharedProcArray(*header_).recover(); }

Status ProcArray::check() const noexcept { return SharedProcArray(*header_).check(); }

}  // namespace bufmap
