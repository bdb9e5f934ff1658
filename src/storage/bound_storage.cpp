#include "storage/bound_storage.hpp"

#include "os/reserved.hpp"
#include "storage/file_storage.hpp"

namespace bufmap::detail {
namespace {

template <class... Functions>
bool all_or_none(Functions... functions) noexcept {
  return ((functions != nullptr) && ...) || ((functions == nullptr) && ...);
}

bool is_well_formed(const StorageExtensions* all) noexcept {
  return all == nullptr ||
         (all_or_none(all->bind_pool, all->unbind_pool) && all_zero(all->reserved) &&
          all_or_none(all->open_queue, all->start_read, all->finish_read, all->close_queue) &&
          (all->open_queue != nullptr || (!all->start_write && !all->queue_descriptor)));
}

// It leaves out whatever would bypass a member that the host has replaced in a copy.
UsableExtensions usable_extensions(const Storage& storage) noexcept {
  if (storage.extensions == nullptr) {
    return {{}, storage.context};
  }
  UsableExtensions usable{*storage.extensions, storage.extensions_context};
  if (storage.context != usable.context || storage.read != usable.read) {
    usable.read_pages = nullptr;
    usable.open_queue = nullptr;
    usable.start_write = nullptr;
  }
  if (storage.context != usable.context || storage.write != usable.write) {
    usable.write_pages = nullptr;
    usable.grow_fork = nullptr;
    usable.start_write = nullptr;
  }
  if (storage.context != usable.context || storage.sync != usable.sync) {
    usable.sync_range = nullptr;
  }
  return usable;
}

}  // namespace

BoundStorage::BoundStorage(const Storage& storage, Binding binding, bool is_read_only) noexcept
    : storage_(storage),
      extensions_(usable_extensions(storage)),
      binding_(std::move(binding)),
      synced_files_(storage.sync == ForkFiles::extensions().sync
                        ? static_cast<ForkFiles*>(storage.context)
                        : nullptr),
      is_read_only_(is_read_only),
      checks_growth_(ForkFiles::of(storage) != nullptr) {}

Result<BoundStorage> BoundStorage::bind(const Storage& storage, std::size_t page_size,
                                        CacheIdentity& identity, CacheTie& tie) noexcept {
  if (!storage.read || !storage.write || !storage.size || !storage.drop || !storage.sync) {
    return Status::null_argument;
  }
  if (!all_zero(storage.reserved) || !is_well_formed(storage.extensions)) {
    return Status::bad_option;
  }
  if (storage.page_size != page_size) {
    return Status::file_format;
  }
  ForkFiles* const files = ForkFiles::bound_by(storage);
  Binding binding = BUFMAP_TRY(Binding::make(identity, tie, files ? &files->directory() : nullptr));
  BoundStorage bound(storage, std::move(binding), files && files->directory().is_read_only());
  if (const UsableExtensions& all = bound.extensions_; files == nullptr && all.bind_pool) {
    BUFMAP_TRY(storage_status(all.bind_pool(all.context, bound.pool_number()), Status::system));
    bound.must_unbind_ = true;
  }
  return bound;
}

// A reader answers only for the changes of its own pool.
Status BoundStorage::sync(const Range* range, bool keeps_doubt) const noexcept {
  if (is_read_only_ && binding_.is_synced()) {
    return Status::ok;
  }
  range = extensions_.sync_range != nullptr ? range : nullptr;
  const auto sync = [&] {
    if (synced_files_ != nullptr) {
      return synced_files_->cache().sync(range, keeps_doubt);
    }
    return storage_status(range != nullptr
                              ? extensions_.sync_range(storage_.context, &range->fields(), 1)
                              : storage_.sync(storage_.context),
                          Status::sync_failed);
  };
  return range != nullptr ? sync() : binding_.sync(sync);
}

std::optional<std::uint64_t> BoundStorage::reported_failures() const noexcept {
  if (synced_files_ == nullptr) {
    return std::nullopt;
  }
  const DataDirectory& directory = synced_files_->directory();
  if (!directory.is_read_only()) {
    return directory.header().reported;
  }
  const Result<StateLock> state = StateLock::take(directory);
  return state ? std::optional(state->header.reported) : std::nullopt;
}

Status BoundStorage::grow_fork(const Tag& first, std::uint32_t count,
                               const void* zeros) const noexcept {
  if (extensions_.grow_fork != nullptr) {
    return change([&] { return extensions_.grow_fork(storage_.context, &first, count); });
  }
  for (Tag tag = first; tag.block - first.block < count; ++tag.block) {
    if (const Status status = write(tag, zeros); status != Status::ok) {
      const SavedErrno cause;
      if (tag.block != first.block) {
        static_cast<void>(drop(Range::blocks(first)));  // If it fails, blocks of zeros remain.
      }
      return status;
    }
  }
  return Status::ok;
}

BoundStorage::~BoundStorage() {
  if (must_unbind_ && binding_.is_own()) {
    const SavedErrno saved;  // An attach that fails later reports its own.
    extensions_.unbind_pool(extensions_.context, binding_.number());
  }
}

}  // namespace bufmap::detail

bufmap::Status bufmap::set_extensions(Storage& storage,
                                      const StorageExtensions* extensions) noexcept {
  if (!detail::is_well_formed(extensions) ||
      (extensions && (extensions->read != storage.read || extensions->write != storage.write ||
                      (extensions->sync_range != nullptr && extensions->sync != storage.sync)))) {
    return Status::bad_option;
  }
  storage.extensions = extensions;
  storage.extensions_context = extensions != nullptr ? storage.context : nullptr;
  return Status::ok;
}
