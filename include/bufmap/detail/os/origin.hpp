// The one way to tell that an object was inherited through fork().
//
// A process keeps its generation in a page that the kernel wipes in a child, which then takes a
// higher one. An Origin points to that page itself, so a second copy of the library, such as one
// in a plugin that the child loads, gives the same answer.
#pragma once

#include <bufmap/detail/os/seam.hpp>

#include <atomic>
#include <cstdint>

namespace bufmap::detail {

// What a forked child starts without.
struct ProcessState {
  // Generations are multiples of this, so that a handle can keep flags beside its own.
  static constexpr std::uint64_t kGenerationStep = 8;

  std::atomic<std::uint64_t> generation;
  std::atomic<ProcessId> id;  // None until somebody has asked for it.
};

// The caller's state, whose generation is never zero.
BUFMAP_API ProcessState& process_state() noexcept;

// Remembers the process that constructed it.
class Origin {
 public:
  // That of the calling process. In a forked child it may still be zero.
  BUFMAP_INLINE std::uint64_t present_generation() const noexcept {
    return state_->generation.load(std::memory_order_relaxed);
  }
  BUFMAP_INLINE bool is_inherited() const noexcept { return present_generation() != generation_; }

 private:
  const ProcessState* state_ = &process_state();
  std::uint64_t generation_ = present_generation();
};

}  // namespace bufmap::detail
