/// @file
/// The SLRU: a cache of numbered pages over segment files, in 8-way banks. See docs/slru.md.
#pragma once

#include <bufmap/c/slru.h>
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/memory.hpp>
#include <bufmap/status.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

namespace bufmap {

class Segment;
class SubtransMap;

namespace detail {
struct SlruHeader;
class SlruClient;

struct ReleaseSlruPage {
  BUFMAP_API void operator()(SlruClient* holder) const noexcept;
};
using SlruHold = std::unique_ptr<SlruClient, ReleaseSlruPage>;
}  // namespace detail

/// A Placeable handle. Any number of threads and processes may attach.
class BUFMAP_API Slru {
 public:
  static constexpr std::size_t kMaxBuffers = BUFMAP_SLRU_MAX_BUFFERS;
  static constexpr std::uint64_t kMaxPage = BUFMAP_SLRU_MAX_PAGE;
  /// Page p is cached in bank p % (buffers / kBankBuffers).
  static constexpr std::size_t kBankBuffers = BUFMAP_SLRU_BANK_BUFFERS;
  /// Page p is stored in file p / kSegmentPages.
  static constexpr std::size_t kSegmentPages = BUFMAP_SLRU_SEGMENT_PAGES;

  struct Config {
    const char* directory = nullptr;  ///< Created if need be. It serves this SLRU alone.
    std::size_t buffers = 0;          ///< A multiple of 8.
    std::size_t page_size = 8192;     ///< A power of two from 512 to 65536.
    /// For data that need not outlive the memory: creation deletes the old segment files, nothing
    /// is synced, and a page that was never written reads as zeros.
    bool scratch = false;
  };

  /// Makes the log durable up to `lsn`, and returns 0 if it did. It must not use the SLRU.
  using LogHook = bufmap_slru_log_hook;
  using Stats = bufmap_slru_stats;
  class Client;
  class SharedPage;
  class ExclusivePage;

  static Result<std::size_t> bytes(const Config& config) noexcept;
  static Result<Slru> create(Memory memory, const Config& config) noexcept;
  static Result<Slru> open(Memory memory) noexcept;

  /// What it was created with. The directory's path is absolute.
  Config config() const noexcept;
  /// Whether `other` describes it, by whatever path it names the directory.
  bool matches(const Config& other) const noexcept;

  /// Any client may have to write any dirty page, so if pages carry LSNs, each needs `flush_log`.
  /// Fails with Status::in_use, Status::stale or Status::moved rather than harm the files.
  Result<Client> attach(LogHook flush_log = nullptr, void* context = nullptr) const noexcept;

 private:
  friend Segment;
  friend SubtransMap;
  explicit Slru(detail::SlruHeader* header) noexcept : header_(header) {}

  // If its segment has been copied or moved, it takes the directory that `other` names.
  Status follow_move(const Config& other) const noexcept;

  detail::SlruHeader* header_;
};

/// A page held for reading. That holds its bank's lock, so be brief. It must not outlive its
/// client.
class Slru::SharedPage {
 public:
  std::span<const std::byte> data() const noexcept { return data_; }

 private:
  friend Client;
  SharedPage(detail::SlruClient* holder, std::span<const std::byte> data) noexcept
      : hold_(holder), data_(data) {}

  detail::SlruHold hold_;
  std::span<const std::byte> data_;
};

/// A page held for writing, on the same terms.
class BUFMAP_API Slru::ExclusivePage {
 public:
  std::span<std::byte> data() const noexcept { return data_; }

  /// The page is written only after the log is durable up to `lsn`; 0 means no such need.
  void mark_dirty(std::uint64_t lsn = 0) noexcept;

 private:
  friend Client;
  ExclusivePage(detail::SlruClient* holder, std::span<std::byte> data) noexcept
      : hold_(holder), data_(data) {}

  detail::SlruHold hold_;
  std::span<std::byte> data_;
};

/// An attachment, which one thread uses at a time. While it holds a page, its other calls fail with
/// Status::too_many_pins, or in a forked child with Status::inherited.
class BUFMAP_API Slru::Client {
 public:
  /// Copies the bytes of `page` from `offset` on, as they were at one instant. A hit takes no lock
  /// and writes no shared memory. Fails with Status::bad_option if they pass the page's end.
  Status read(std::uint64_t page, std::size_t offset, std::span<std::byte> out) noexcept;

  Result<SharedPage> read_shared(std::uint64_t page) noexcept;
  Result<ExclusivePage> read_exclusive(std::uint64_t page) noexcept;
  /// The page, filled with zeros and dirty, whether or not it existed.
  Result<ExclusivePage> zero(std::uint64_t page) noexcept;

  /// Makes the changes to `page` durable. After an error it is still dirty.
  Status write_back(std::uint64_t page) noexcept;
  /// Makes all earlier changes durable. After an error, what is not durable is still dirty.
  Status flush() noexcept;
  /// Discards for good every segment before that of `page`, dirty pages included.
  Status truncate(std::uint64_t page) noexcept;

  /// Repairs what dead clients have left, as any client does that waits for them. It is for the
  /// caller of declare_dead(). Status::client_died means that a page is torn.
  Status recover() noexcept;

  /// What this client has done.
  Stats stats() const noexcept;

 private:
  friend Slru;
  friend SubtransMap;
  friend ::bufmap_slru_client;
  explicit Client(detail::Private<detail::SlruClient> state) noexcept : state_(std::move(state)) {}

  detail::Private<detail::SlruClient> state_;
};

}  // namespace bufmap
