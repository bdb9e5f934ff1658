/// @file
/// A buffer pool's checkpoints. BufferPool::Client has the rest of its writing. See
/// docs/pool_io.md.
#pragma once

#include <bufmap/c/pool_io.h>
#include <bufmap/pool.hpp>

#include <cstddef>
#include <utility>

namespace bufmap {

namespace detail::pool {
template <class Design>
class Checkpoint;
}

/// A flush in steps. It is used by its client's thread, and must not be stepped once that client
/// has detached. Between steps it holds nothing that another client needs. Destroying one that is
/// unfinished abandons it, which loses nothing.
class BufferPool::Checkpoint {
 public:
  /// Deals with the next `budget` pages of the set, in file order, and syncs after the last.
  /// Returns how many remain, which is zero only once every change made before the beginning is
  /// durable. After an error, further steps try again. The client must hold no content lock.
  BUFMAP_API Result<std::size_t> step(std::size_t budget) noexcept;

 private:
  friend detail::PoolAccess;
  using Core = detail::Private<detail::pool::Checkpoint<detail::PoolDesign>>;

  explicit Checkpoint(Core core) noexcept : core_(std::move(core)) {}

  Core core_;
};

}  // namespace bufmap
