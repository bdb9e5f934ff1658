/// @file
/// The parent of each subtransaction, kept in a scratch SLRU. See docs/slru.md.
#pragma once

#include <bufmap/memory.hpp>
#include <bufmap/slru.hpp>
#include <bufmap/status.hpp>
#include <bufmap/xid.hpp>

#include <cstddef>
#include <utility>

namespace bufmap {

class ProcArray;

/// A Placeable handle. The map starts empty and lasts as long as its memory.
class BUFMAP_API SubtransMap {
 public:
  struct Config {
    const char* directory = nullptr;  ///< For pages that spill. Its old segments are deleted.
    std::size_t buffers = 0;          ///< A multiple of 8. A buffer covers 2,048 xids in 8 KiB.
  };
  class Client;

  static Result<std::size_t> bytes(const Config& config) noexcept;
  static Result<SubtransMap> create(Memory memory, const Config& config) noexcept;
  static Result<SubtransMap> open(Memory memory) noexcept;

  /// What it was created with. The directory's path is absolute.
  Config config() const noexcept;
  /// Whether `other` describes it, by whatever path it names the directory.
  bool matches(const Config& other) const noexcept;

  Result<Client> attach() const noexcept;

 private:
  friend Segment;
  explicit SubtransMap(Slru pages) noexcept : pages_(pages) {}

  Status follow_move(const Config& other) const noexcept;

  Slru pages_;
};

/// An attachment, which one thread uses at a time. An xid that is reserved or has been
/// truncated away gives Status::bad_xid.
class BUFMAP_API SubtransMap::Client {
 public:
  /// `parent` must precede `xid`, by less than 2^32.
  Status set_parent(Xid xid, Xid parent) noexcept;

  /// kNoXid if none was set. A hit writes no shared memory.
  Result<Xid> parent(Xid xid) noexcept;

  /// Follows parents from `xid` to one that has none, or that precedes `oldest`.
  Result<Xid> topmost(Xid xid, Xid oldest) noexcept;

  /// Frees the room of xids before `oldest`, 65,536 at a time. Pass ProcArray::oldest_xid_in_use().
  Status truncate(Xid oldest) noexcept;

  /// As Slru::Client::recover(). No death tears a page of the map.
  Status recover() noexcept;

 private:
  friend ProcArray;
  friend SubtransMap;
  explicit Client(detail::Private<detail::SlruClient> pages) noexcept : pages_(std::move(pages)) {}

  Result<bool> is_used_from(Xid xid) noexcept;

  detail::Private<detail::SlruClient> pages_;
};

}  // namespace bufmap
