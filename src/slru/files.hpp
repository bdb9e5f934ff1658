// The SLRU's segment files. Format 1: page p lies at offset (p % 32) * page size of the file whose
// name is p / 32 in 15 upper-case hexadecimal digits. A page holds the user's bytes and no others.
//
// Each client has its own, and there may be thousands, so no file stays open between calls.
#pragma once

#include <bufmap/slru.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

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

  bool is_read_only() const noexcept { return directory_->is_read_only(); }
  int directory_descriptor() const noexcept { return directory_->descriptor(); }
  // It lasts as long as this object does in this process.
  Status claim(std::uint64_t owner) const noexcept { return directory_->claim(owner); }

  // Fails with no_such_page if the segment is missing or ends before the page begins.
  Status read(std::uint64_t page, std::span<std::byte> data) const noexcept;

  // Writes pages of one segment, calls written(), and makes them durable unless they are scratch.
  template <class Written>
  Status write(std::span<const Page> pages, Written written) const noexcept {
    const Result<SyncFailures> before = write_unsynced(pages);
    if (!before) {
      return before.status();
    }
    written();
    return sync(segment_of(pages.front().number), *before);
  }

  // Makes durable whatever a client that crashed has left unsynced.
  Status sync() const noexcept;

  // Leaves alone any file that is not named as a segment is.
  Status remove_before(std::uint64_t segment) const noexcept;

 private:
  SlruFiles(Private<DataDirectory> directory, bool scratch) noexcept
      : directory_(std::move(directory)), scratch_(scratch) {}

  // Returns the directory's failures from before the first write.
  Result<SyncFailures> write_unsynced(std::span<const Page> pages) const noexcept;
  Status sync(std::uint64_t segment, SyncFailures since) const noexcept;
  Status after_closing(Status status) const noexcept;

  Private<DataDirectory> directory_;
  bool scratch_;
};

}  // namespace bufmap::detail
