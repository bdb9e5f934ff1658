// Finding the pages that a checkpoint must write, and the oldest change among them. Both cost what
// the dirty pages number, and leave out the temporary ones.
#pragma once

#include <optional>

#include "pool/finder.hpp"
#include "pool/lock_wait.hpp"

namespace bufmap::detail::pool {

template <class Design>
class DirtyPages {
 public:
  DirtyPages(Session<Design>& session, Finder<Design>& finder) noexcept
      : session_(session), finder_(finder) {}

  // Lists each page of the range, or of the pool, that is unwritten throughout the call.
  Status list(const std::optional<Range>& range, PageList& list) noexcept;
  Result<std::uint64_t> oldest_log_position() noexcept;

 private:
  template <class Visit>
  Status walk(Visit visit) noexcept;
  bool try_read_position(const ListedPage& page, std::uint64_t& oldest) const noexcept;
  Status await_position(const Tag& tag, std::uint64_t& oldest) noexcept;

  Session<Design>& session_;
  Finder<Design>& finder_;
  const Shared<Design>& pool_ = session_.pool;
};

// Calls `Status visit(const ListedPage&)`, and returns its first error. No page moves meanwhile.
template <class Design>
template <class Visit>
Status DirtyPages<Design>::walk(Visit visit) noexcept {
  SignedLock& lock = pool_.control->moves.lock;
  Status status = session_.await_lock(lock);
  if (status != Status::ok) {
    return status;
  }
  const auto belongs = [&](BufferId buffer) {
    const Descriptor& descriptor = pool_.descriptor(buffer);
    return (descriptor.state() & kUnwritten) != 0 &&
           !session_.storage.is_temporary(descriptor.key().tag());
  };
  pool_.dirty.walk(belongs, [&](BufferId buffer) {
    const ListedPage page{pool_.descriptor(buffer).key().tag(), buffer};
    status = status == Status::ok ? visit(page) : status;
  });
  fence(acquire);  // Pairs with the fence in Descriptor::set_key().
  lock.unlock();
  return status;
}

template <class Design>
Status DirtyPages<Design>::list(const std::optional<Range>& range, PageList& list) noexcept {
  if (const auto lookups = range ? finder_.count_lookups(*range) : std::nullopt;
      lookups && (*lookups <= kFewLookups || pool_.dirty.has_more_than(*lookups))) {
    const Status status = finder_.list_pages(range, kUnwritten, list);
    const auto pages = list.pages();
    const auto end = std::remove_if(pages.begin(), pages.end(), [&](const ListedPage& page) {
      return session_.storage.is_temporary(page.tag);
    });
    list.keep_first(static_cast<std::size_t>(end - pages.begin()));
    return status;
  }
  list.keep_first(0);
  return walk([&](const ListedPage& page) {
    return !range || range->contains(page.tag) ? list.add(page.tag, page.buffer) : Status::ok;
  });
}

// It outwaits a holder of the exclusive lock, who may have logged a change and not yet given its
// position. A write in progress may fail, so it counts for nothing.
template <class Design>
Result<std::uint64_t> DirtyPages<Design>::oldest_log_position() noexcept {
  std::uint64_t oldest = 0;
  PageList locked;
  Status status = walk([&](const ListedPage& page) {
    return try_read_position(page, oldest) ? Status::ok : locked.add(page.tag, page.buffer);
  });
  for (const ListedPage& page : locked.pages()) {
    status = status == Status::ok ? await_position(page.tag, oldest) : status;
  }
  return status == Status::ok ? Result<std::uint64_t>(oldest) : status;
}

// Lowers `oldest` to the page's position, as under a sequence lock.
template <class Design>
bool DirtyPages<Design>::try_read_position(const ListedPage& page,
                                           std::uint64_t& oldest) const noexcept {
  const Descriptor& descriptor = pool_.descriptor(page.buffer);
  const std::uint64_t version = descriptor.version();
  const std::uint64_t position = pool_.io[page.buffer].first_unwritten();
  const bool is_sound = Descriptor::is_stable(version) && descriptor.holds(page.tag) &&
                        descriptor.is_unchanged(version);
  oldest = is_sound ? first_position(oldest, position) : oldest;
  return is_sound;
}

template <class Design>
Status DirtyPages<Design>::await_position(const Tag& tag, std::uint64_t& oldest) noexcept {
  const Key key = Key::of(tag);
  Status status = Status::ok;
  for (bool is_read = false; !is_read && status == Status::ok;) {
    const BufferId buffer = session_.lookup(tag);
    if (!pool_.has(buffer)) {
      return buffer == BUFMAP_NONE ? Status::ok : Status::corrupt;
    }
    Descriptor& descriptor = pool_.descriptor(buffer);
    const auto attempt = [&](Word /*bars*/) {
      Word seen = 0;
      is_read = try_read_position({tag, buffer}, oldest);
      return is_read || !descriptor.is_open_with(key, seen);
    };
    status = contend(session_, descriptor, key, LockMode::shared, kNever, false, attempt);
    if (status == Status::ok && !is_read) {
      status = finder_.await_pinnable(buffer, key);
    }
  }
  return status;
}

}  // namespace bufmap::detail::pool
