// Recording a data directory's changes, and making them durable.
#include "storage/data_directory.hpp"

#include "os/errors.hpp"

namespace bufmap::detail {
namespace {

// A reader cannot tell what a writer has left unsynced, and the two may be clients of one pool.
Status check_no_writers(const Directory& directory) {
  const Result<bool> written = is_in_use(directory.file());
  return !written.ok() ? Status::read_failed : *written ? status_of(EACCES) : Status::ok;
}

}  // namespace

// When the file's entries are all taken, one of their files is synced to make room.
FileChange DataDirectory::begin_change(const FileId& id, const OpenFile& use) noexcept {
  state_->count_change();
  UnsyncedFiles* unsynced = cache_.unsynced();
  if (unsynced == nullptr) {
    return nullptr;
  }
  use.note_write();
  FileChange begun = unsynced->begin_change(id);
  for (UnsyncedFiles::Entry& rival : unsynced->entries_for(id)) {
    if (begun != nullptr) {
      break;
    }
    const std::optional<UnsyncedFiles::Dirty> dirty = rival.look();
    if (dirty && !dirty->has_writers() && sync_file(*dirty) != Status::ok) {
      break;
    }
    begun = unsynced->begin_change(id);
  }
  return begun != nullptr ? std::move(begun) : unsynced->all_files().begin_change();
}

// The file is opened after the entry was seen, so it is no older than the changes to be synced.
Status DataDirectory::sync_file(const UnsyncedFiles::Dirty& dirty) noexcept {
  const Result<OpenFile> use = cache_.open(dirty.id, FileCache::Access::read);
  if (use.status() == Status::not_found) {
    dirty.forget();
  }
  return use ? cache_.unsynced()->sync(dirty, use->file(), options_.timeout)
             : unless_missing(use.status());
}

Status DataDirectory::sync_all_files() noexcept {
  UnsyncedFiles& unsynced = *cache_.unsynced();
  const std::optional<UnsyncedFiles::Dirty> all = unsynced.all_files().look();
  if (!all) {
    return Status::ok;
  }
  const Status status = for_each([&](const FileId& id) {
    const Result<OpenFile> use = cache_.open(id, FileCache::Access::read);
    return use ? unsynced.sync(use->file()) : unless_missing(use.status());
  });
  if (status == Status::ok) {
    all->forget();
  }
  return status;
}

Status DataDirectory::sync_entries(std::span<UnsyncedFiles::Entry> entries,
                                   const FileId* only) noexcept {
  for (UnsyncedFiles::Entry& entry : entries) {
    const std::optional<UnsyncedFiles::Dirty> dirty = entry.look();
    if (!dirty || (only != nullptr && dirty->id != *only)) {
      continue;
    }
    if (const Status status = sync_file(*dirty); status != Status::ok) {
      return status;
    }
  }
  return sync_all_files();
}

Status DataDirectory::sync() noexcept {
  UnsyncedFiles* unsynced = cache_.unsynced();
  if (unsynced == nullptr) {
    return is_read_only() ? check_no_writers(directory_) : Status::ok;
  }
  const SyncFailures since = unsynced->reported_failures();
  return finish_sync(sync_entries(unsynced->entries(), nullptr), since);
}

Status DataDirectory::sync(const FileId& id, SyncFailures since) noexcept {
  UnsyncedFiles* unsynced = cache_.unsynced();
  return unsynced != nullptr ? finish_sync(sync_entries(unsynced->entries_for(id), &id), since)
                             : Status::ok;
}

SyncFailures DataDirectory::failures() const noexcept {
  return state_ != nullptr ? state_->unsynced().failures() : SyncFailures{};
}

Status DataDirectory::sync_names() noexcept {
  return cache_.unsynced() != nullptr ? finish_sync(Status::ok, failures()) : Status::ok;
}

// Syncs the names after the files. Every failed sync is counted, so any other error in `status` is
// from finding or opening a file, and has lost nothing.
Status DataDirectory::finish_sync(Status status, SyncFailures since) noexcept {
  UnsyncedFiles& unsynced = *cache_.unsynced();
  if (const std::optional<UnsyncedFiles::Dirty> names = unsynced.names().look();
      names && status == Status::ok) {
    status = unsynced.sync(*names, directory_.file(), options_.timeout);
  }
  if (const Status failure = unsynced.report_failures(since); failure != Status::ok) {
    return failure;
  }
  return status == Status::system || status == Status::no_space ? Status::read_failed : status;
}

}  // namespace bufmap::detail
