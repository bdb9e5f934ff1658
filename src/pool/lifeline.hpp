// Tells a stream or a checkpoint whether its client is still attached.
//
// A garbage collector destroys them in any order. So they share a counted flag, which the last of
// them frees.
#pragma once

#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/os/private_memory.hpp>

#include <atomic>
#include <cstddef>
#include <utility>

namespace bufmap::detail::pool {

class Lifeline {
 public:
  // It is already cut if memory is short.
  Lifeline() noexcept : flag_(make_private<Flag>().release()) {}
  Lifeline(const Lifeline& other) noexcept : flag_(other.flag_) {
    flag_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  Lifeline(Lifeline&& other) noexcept : flag_(std::exchange(other.flag_, nullptr)) {}
  ~Lifeline() {
    // Pairs with the same step of the other owners.
    if (flag_ != nullptr && flag_->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      destroy_private(flag_);
    }
  }

  // For the client, as it detaches.
  void cut() noexcept { flag_->is_cut = true; }
  bool is_cut() const noexcept { return flag_ == nullptr || flag_->is_cut; }
  void require_client() const noexcept {
    if (is_cut()) [[unlikely]] {
      fatal("a read stream or a checkpoint was used after its client was detached");
    }
  }

 private:
  struct Flag {
    std::atomic<std::size_t> owners = 1;
    bool is_cut = false;
  };

  Flag* flag_;
};

}  // namespace bufmap::detail::pool
