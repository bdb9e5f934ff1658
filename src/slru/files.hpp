// The SLRU's segment files. Format 1: page p lies at offset (p % 32) * page size of the file whose
// name is p / 32 in 15 upper-case hexadecimal digits. A page holds the user's bytes and no others.
//
// Each client has its own, and there may be thousands, so no file stays open between calls. A write
// is synced through its own descriptor, which Linux tells of any failure, so none is recorded.
#pragma once

#include <bufmap/slru.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "storage/binding.hpp"
#include "storage/data_directory.hpp"

namespace bufmap::detail {

constexpr std::uint64_t segment_of(std::uint64_t page) { return page / Slru::kSegmentPages; }

class SlruFiles {
 public:
  struct Page {
    std::uint64_t number;
    std::span<const std::byte> data;
  };

  static Result<SlruFiles> open(const Slru::Config& config, bool create) noexcept;

  SlruFiles(SlruFiles&&) noexcept = default;
  ~SlruFiles();

  bool is_read_only() const noexcept { return directory_->is_read_only(); }
  int directory_descriptor() const noexcept { return directory_->file().fd(); }
  // It lasts as long as this object does in this process. See Binding::make() for the errors.
  Status bind(CacheIdentity& identity, CacheTie& tie) noexcept;

  // Fails with no_such_page if the segment is missing or ends before the page begins.
  Status read(std::uint64_t page, std::span<std::byte> data) const noexcept;

  // Writes pages of one segment, calls written(), and makes them durable unless they are scratch.
  template <class Written>
  Status write(std::span<const Page> pages, Written written) const noexcept {
    return change([&] {
      const Result<File> file = write_unsynced(pages);
      if (file) {
        written();
      }
      return file && !scratch_ ? file->sync() : file.status();
    });
  }

  // Makes what is read durable, whatever an earlier cache has left unsynced or failed to sync.
  Status repair() const noexcept { return directory_->sync_all(/*reread=*/true); }

  // Leaves alone any file that is not named as a segment is. Those before `first` are gone.
  Status remove_before(std::uint64_t segment, std::uint64_t first = 0) const noexcept;
  // The page after the last that any file holds.
  Result<std::uint64_t> end_page() const noexcept;

 private:
  SlruFiles(Private<DataDirectory> directory, bool scratch) noexcept
      : directory_(std::move(directory)), scratch_(scratch) {}

  // Unless it is scratch, a change that fails leaves its pages dirty, so nothing awaits a sync.
  template <class Work>
  Status change(Work work) const noexcept {
    const Status status = binding_ ? binding_->change(work) : work();
    if (binding_ && !scratch_) {
      static_cast<void>(binding_->sync([] { return Status::ok; }));
    }
    return status;
  }
  Result<File> write_unsynced(std::span<const Page> pages) const noexcept;

  Private<DataDirectory> directory_;
  bool scratch_;
  std::optional<Binding> binding_;
};

}  // namespace bufmap::detail
