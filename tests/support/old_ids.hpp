// The names under which earlier releases would have a process of this pid namespace hold slots.
#pragma once

#include <cstdint>

#include "os/process/identity.hpp"
#include "os/procfs.hpp"

namespace bufmap::test {

inline std::uint64_t pid_and_namespace(pid_t pid) {
  return (detail::procfs::pid_namespace() - 0xEFFFFF00) << 22 | static_cast<std::uint64_t>(pid);
}

inline detail::ProcessId id_in_0_1(pid_t pid, std::uint64_t start_ticks) {
  return detail::ProcessId{(start_ticks % ((1 << 21) - 1) + 1) << 43 | pid_and_namespace(pid)};
}

inline detail::ProcessId id_in_0_2(pid_t pid, std::uint64_t ticks_plus_boot) {
  return detail::ProcessId{(ticks_plus_boot % ((1 << 20) - 1) + 1) << 43 | std::uint64_t{1} << 41 |
                           pid_and_namespace(pid)};
}

}  // namespace bufmap::test
