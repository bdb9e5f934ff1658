// A storage as one client of a pool uses it: checked, bound to the pool, and returning Status.
#pragma once

#include <bufmap/storage.hpp>

#include <optional>
#include <span>

#include "storage/binding.hpp"

namespace bufmap::detail {

inline constexpr std::size_t kMaxJoinedPages = BUFMAP_MAX_JOINED_PAGES;

// The extensions that are safe to call. The others are null.
struct UsableExtensions : StorageExtensions {
  void* context;  // The one that they were set with.
};

// A storage's result. One that is neither success nor an error code becomes `otherwise`.
inline Status storage_status(int code, Status otherwise) noexcept {
  return code == BUFMAP_OK || code < BUFMAP_NONE ? Status{code} : otherwise;
}

class ForkFiles;

class BoundStorage {
 public:
  // `identity` and `tie` are the pool's. See Binding::make() for the errors.
  BUFMAP_API static Result<BoundStorage> bind(const Storage& storage, std::size_t page_size,
                                              CacheIdentity& identity, CacheTie& tie) noexcept;

  BoundStorage(BoundStorage&&) noexcept = default;
  BUFMAP_API ~BoundStorage();

  Status read(const Tag& tag, void* page) const noexcept {
    return storage_status(storage_.read(storage_.context, &tag, page), Status::read_failed);
  }
  Status write(const Tag& tag, const void* page) const noexcept {
    return change([&] { return storage_.write(storage_.context, &tag, page); });
  }
  Result<std::uint32_t> size(const Tag& fork) const noexcept {
    std::uint32_t blocks = 0;
    const Status status =
        storage_status(storage_.size(storage_.context, &fork, &blocks), Status::read_failed);
    return status == Status::ok ? Result<std::uint32_t>(blocks) : status;
  }
  Status drop(const Range& range) const noexcept {
    return change([&] { return storage_.drop(storage_.context, &range.fields()); });
  }
  // For a pool that will forget the range's pages. Only whole forks concern the storage.
  Status forget(const Range& range) const noexcept {
    const auto& [scope, first, last] = range.fields();
    const bool is_whole = scope != BUFMAP_SCOPE_BLOCKS || (first.block == 0 && last == UINT32_MAX);
    return is_whole && extensions_.forget != nullptr
               ? storage_status(extensions_.forget(extensions_.context, &range.fields()),
                                Status::write_failed)
               : Status::ok;
  }
  // A `range` may leave out other forks, and then counts as no sync of the whole.
  // For `keeps_doubt` see Sync::end_flush().
  BUFMAP_API Status sync(const Range* range = nullptr, bool keeps_doubt = false) const noexcept;
  // How many failed syncs the storage has told of, if it keeps a record of its own syncs' deaths.
  BUFMAP_API std::optional<std::uint64_t> reported_failures() const noexcept;
  // Of what this process has written. It does not wait, and the next sync reports any failure.
  void start_write_back(const Range* range = nullptr) const noexcept {
    if (extensions_.sync_range != nullptr) {
      extensions_.sync_range(storage_.context, range != nullptr ? &range->fields() : nullptr, 0);
    }
  }
  bool is_temporary(const Tag& fork) const noexcept {
    return extensions_.is_temporary != nullptr &&
           extensions_.is_temporary(extensions_.context, &fork) != 0;
  }
  // Whether a client should sync as it leaves, so that the pool can outlast the boot.
  bool owes_sync() const noexcept { return binding_.owes_sync() && !is_read_only_; }

  std::size_t max_joined_writes() const noexcept {
    return extensions_.write_pages != nullptr ? kMaxJoinedPages : 1;
  }
  // There are at most max_joined_writes() pages.
  Status write_pages(const Tag& first, std::span<const void* const> pages) const noexcept {
    const auto count = static_cast<std::uint32_t>(pages.size());
    return count == 1 ? write(first, pages[0]) : change([&] {
      return extensions_.write_pages(storage_.context, &first, pages.data(), count);
    });
  }
  // For these two, `queue` is from extensions().open_queue, and has only writes.
  bool queues_writes() const noexcept { return extensions_.start_write != nullptr; }
  Status start_write(void* queue, std::uint32_t ticket, const Tag& first,
                     std::span<const void* const> pages) const noexcept {
    const auto count = static_cast<std::uint32_t>(pages.size());
    return change(
        [&] { return extensions_.start_write(queue, ticket, &first, pages.data(), count); });
  }
  // The result of the write `ticket`, or nothing if none has ended.
  std::optional<Status> finish_write(void* queue, bool wait, std::uint32_t& ticket) const noexcept {
    const int code = extensions_.finish_read(queue, wait ? 1 : 0, &ticket);
    return code != BUFMAP_NONE ? std::optional(change([&] { return code; })) : std::nullopt;
  }
  // Whether grow_fork() fails with bad_range, and does nothing, unless the fork ends at `first`.
  bool checks_growth() const noexcept { return checks_growth_; }
  // Adds `count` blocks of zeros, or none. `zeros` is a page of them.
  BUFMAP_API Status grow_fork(const Tag& first, std::uint32_t count,
                              const void* zeros) const noexcept;

  std::uint64_t pool_number() const noexcept { return binding_.number(); }  // No other pool's.
  const UsableExtensions& extensions() const noexcept { return extensions_; }

 private:
  BoundStorage(const Storage& storage, Binding binding, bool is_read_only) noexcept;

  template <class Call>
  Status change(Call call) const noexcept {
    return binding_.change([&] { return storage_status(call(), Status::write_failed); });
  }

  Storage storage_;
  UsableExtensions extensions_;
  Binding binding_;
  bool must_unbind_ = false;
  ForkFiles* synced_files_;  // The file storage whose `sync` this one has, or null.
  bool is_read_only_;        // It is a file storage that can sync nothing.
  bool checks_growth_;
};

}  // namespace bufmap::detail
