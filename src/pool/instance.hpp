// The library's own pool, which the C++ and C interfaces both call.
#pragma once

#include <bufmap/table.hpp>

#include "pool/client.hpp"
#include "pool/stream.hpp"
#include "table/bare_table.hpp"

namespace bufmap::detail {

struct PoolDesign {
  using Map = BareTable;
  using MapClient = BareClient;
  using Descriptor = pool::Descriptor;
  static constexpr bool kHasHints = true;
};

// Only what is inline is compiled by each caller. instance.cpp has the rest.
extern template class pool::Session<PoolDesign>;
extern template class pool::Pins<PoolDesign>;
extern template class pool::Locks<PoolDesign>;
extern template class pool::Frames<PoolDesign>;
extern template class pool::Placement<PoolDesign>;
extern template class pool::Views<PoolDesign>;
extern template class pool::Reads<PoolDesign>;
extern template class pool::Finder<PoolDesign>;
extern template class pool::Syncer<PoolDesign>;
extern template class pool::WriteBatch<PoolDesign>;
extern template class pool::Writer<PoolDesign>;
extern template class pool::Cleaner<PoolDesign>;
extern template class pool::DirtyPages<PoolDesign>;
extern template class pool::Checkpoint<PoolDesign>;
extern template class pool::Evictor<PoolDesign>;
extern template class pool::Loader<PoolDesign>;
extern template class pool::ReadAhead<PoolDesign>;
extern template class pool::Extender<PoolDesign>;
extern template class pool::Dropper<PoolDesign>;
extern template class pool::Client<PoolDesign>;
extern template class pool::Stream<PoolDesign>;

using SharedPool = pool::Shared<PoolDesign>;

// The library's way into the public classes.
struct PoolAccess {
  static PoolClient& core(BufferPool::Client& client) noexcept { return *client.core_; }
  // The Page takes over the pin.
  BUFMAP_INLINE static BufferPool::Page page(PoolClient& core, const pool::Pin& pin) noexcept {
    return {&core, pin, core.page_size()};
  }
  // The core goes on the heap, so that what refers to it outlasts a move of the Handle.
  template <class Handle, class Core, class Made>
  static Result<Handle> handle(Result<Made> made) noexcept {
    if (!made) {
      return made.status();
    }
    Private<Core> kept = make_private<Core>(std::move(*made));
    return kept ? Result<Handle>(Handle(std::move(kept))) : Status::out_of_memory;
  }
};

// Opens a pool for work, converting one of an earlier version.
Result<SharedPool> open_pool(Memory memory) noexcept;

Status resize_pool(PoolClient& client, std::size_t buffers) noexcept;
// Allocates again what the shrinks of a pool in `memory`, if it holds one, have given back.
Status refill_shrunken_pool(Memory memory) noexcept;
void leave_pool_out_of_dumps(Memory memory, const pool::Config& config) noexcept;

}  // namespace bufmap::detail
