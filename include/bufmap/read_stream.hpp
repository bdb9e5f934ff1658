/// @file
/// Pages that are read ahead of their use. See docs/reading.md.
#pragma once

#include <bufmap/c/read_stream.h>
#include <bufmap/lock_mode.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/status.hpp>
#include <bufmap/tag.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

namespace bufmap {

namespace detail::pool {
template <class Design>
class Stream;
}

/// A queue of blocks that are read ahead of their turn. Client::open_stream() makes one. It is used
/// with its client, by that client's thread, and can only be destroyed once that has detached. No
/// other call ever waits for it. Its destructor waits for the client's reads in flight, and leaves
/// its pages pinned.
class BufferPool::ReadStream {
 public:
  static constexpr std::uint32_t kMaxDepth = BUFMAP_READ_STREAM_MAX_DEPTH;

  /// Names `count` more blocks, from `first` on, and reads nothing yet. Blocks may come in any
  /// order, and more than once. After an error none of them is named.
  BUFMAP_API Status add(const Tag& first, std::size_t count = 1) noexcept;

  /// The block whose turn is next, if there is one.
  BUFMAP_API std::optional<Tag> peek() const noexcept;

  /// As Client::get() and its kin, for that block. After its error the stream goes on with the next
  /// block. If there is none, the Page is empty.
  Result<Page> next() noexcept { return take(LockMode::none); }
  Result<Page> next_shared() noexcept { return take(LockMode::shared); }
  Result<Page> next_exclusive() noexcept { return take(LockMode::exclusive); }

 private:
  friend detail::PoolAccess;
  using Core = detail::Private<detail::pool::Stream<detail::PoolDesign>>;

  explicit ReadStream(Core core) noexcept : core_(std::move(core)) {}

  BUFMAP_API Result<Page> take(LockMode mode) noexcept;

  Core core_;
};

}  // namespace bufmap
