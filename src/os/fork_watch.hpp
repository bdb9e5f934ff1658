// Tells whether any thread of this process has forked during a scope.
#pragma once

#include <bufmap/c/status.h>

#include <cstdint>

namespace bufmap::detail {

class BUFMAP_API ForkWatch {
 public:
  // No fork is seen before this has been called. False if memory is short.
  static bool start() noexcept;

  ForkWatch() noexcept;
  bool saw_fork() const noexcept;

 private:
  std::uint64_t ended_;
};

}  // namespace bufmap::detail
