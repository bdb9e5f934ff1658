#include "storage/data_directory.hpp"

#include "os/process_lock.hpp"

namespace bufmap::detail {

Result<Private<DataDirectory>> DataDirectory::open(const char* path,
                                                   const DirectoryOptions& options,
                                                   std::size_t room) noexcept {
  Result<Directory> directory = Directory::open(path, options);
  if (!directory) {
    return directory.status();
  }
  const Result<ino_t> state =
      options.read_only ? Status::permission : StateFile::join(*directory, room);
  if (!state && state.status() != Status::permission) {
    return state.status();
  }
  auto opened = make_private<DataDirectory>(std::move(*directory),
                                            state ? std::optional(*state) : std::nullopt);
  return opened ? Result<Private<DataDirectory>>(std::move(opened)) : Status::out_of_memory;
}

Result<StateFile> DataDirectory::lock(Timeout timeout) const noexcept {
  const Status missing = state_ ? Status::stale : Status::not_found;
  Result<StateFile> state = StateFile::open(*this, state_ ? O_RDWR : O_RDONLY);
  if (state.status() == Status::not_found || (state.status() == Status::permission && !state_)) {
    return missing;
  }
  const Result<FileInfo> info = state ? state->file().info() : state.status();
  if (const Status status = info ? state->lock(timeout) : info.status(); status != Status::ok) {
    return status;
  }
  const bool is_ours =
      state->header.magic == StateHeader::kMagic && info->st_ino == state_.value_or(info->st_ino);
  return is_ours ? std::move(state) : missing;
}

Status DataDirectory::hold(File own) noexcept {
  const ProcessLock lock(holds_lock_);
  if (!mark_ || mark_->is_inherited()) {
    Result<ProcessMark> mark = ProcessMark::make(std::move(own));
    if (!mark) {
      return mark.status();
    }
    mark_.emplace(std::move(*mark));
    holds_ = 0;
  }
  ++holds_;
  return Status::ok;
}

bool DataDirectory::release() noexcept {
  const ProcessLock lock(holds_lock_);
  if (mark_ && !mark_->is_inherited() && --holds_ == 0) {
    mark_.reset();
    return true;
  }
  return false;
}

}  // namespace bufmap::detail
