// Ownership of a range of address space.
#pragma once

#include <bufmap/memory.hpp>

#include <utility>

namespace bufmap::detail {

class BUFMAP_API Mapping {
 public:
  Mapping() = default;
  explicit Mapping(Memory memory) noexcept : memory_(memory) {}
  Mapping(Mapping&& other) noexcept : memory_(std::exchange(other.memory_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(memory_, other.memory_);
    return *this;
  }
  ~Mapping();

  Memory memory() const noexcept { return memory_; }

 private:
  Memory memory_;
};

}  // namespace bufmap::detail
