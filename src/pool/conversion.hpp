// Pools that releases 0.1.0 and 0.2.0 stored, in layout versions 1 and 2.
#pragma once

#include <bufmap/pool.hpp>

namespace bufmap::detail::pool {

// In both, `config` is the pool's own, checked.

// Converts an idle pool where it lies, or finishes a conversion that was cut short. It gives busy
// while an old client lives, and client_died if one died with holds. Then nothing has changed.
[[gnu::noinline]] Status convert(Memory memory, const BufferPool::Config& config) noexcept;

// The statistics of a pool of version 1 that is not yet converted. It writes nothing.
BufferPool::Stats version1_stats(Memory memory, const BufferPool::Config& config) noexcept;

}  // namespace bufmap::detail::pool
