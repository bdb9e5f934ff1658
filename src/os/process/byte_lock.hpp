// A shared lock on one byte of a file, which the kernel drops with the open file description.
#pragma once

#include <fcntl.h>

#include "os/process/identity.hpp"

namespace bufmap::detail {

// Returns the type of lock that fcntl() leaves in the request, or -1.
inline int byte_lock(int descriptor, int command, short type, std::uint64_t offset) noexcept {
  struct flock range = {type, SEEK_SET, static_cast<off_t>(offset), 1, 0};
  return fcntl(descriptor, command, &range) == 0 ? range.l_type : -1;
}

// Judges whoever has locked that byte, through another description than theirs.
inline Liveness test_byte_lock(int descriptor, std::uint64_t offset) noexcept {
  const int found = byte_lock(descriptor, F_OFD_GETLK, F_WRLCK, offset);
  return found < 0 ? Liveness::unknown : found == F_UNLCK ? Liveness::dead : Liveness::alive;
}

}  // namespace bufmap::detail
