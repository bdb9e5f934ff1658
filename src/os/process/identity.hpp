// The bits of a ProcessId. They are stored in shared memory, so they are part of every layout.
//
//   63          62 to 43  42               41      40  39 to 22       21 to 0
//   holds lock  birth     Owner::kAdopted  salted  1   pid namespace  pid
//
// Each new container repeats the pids and the namespace's number of the last, so a small pid is
// salted: its unused bits are random. Earlier releases left bit 40 clear, and take a process that
// sets it for one of another namespace. Release 0.2 set bit 41, and 0.1 had no lock.
#pragma once

#include <bufmap/detail/os/client_slots.hpp>

#include <sys/types.h>

#include <cstdint>

namespace bufmap::detail {

enum class Release { v0_1, v0_2, current };

class Identity {
 public:
  explicit constexpr Identity(ProcessId id) : word_(static_cast<std::uint64_t>(id)) {}
  // The kernel numbers namespaces densely. One that is out of range becomes 0, for unknown.
  constexpr Identity(pid_t pid, ino_t pid_namespace, std::uint64_t birth, std::uint64_t salt)
      : word_(birth << 43 | bit(40) | static_cast<std::uint64_t>(pid)) {
    constexpr ino_t kBase = 0xEFFFFF00;
    word_ |= pid_namespace - kBase < bit(18) ? (pid_namespace - kBase) << 22 : 0;
    word_ |= pid < 1024 ? bit(41) | salt % bit(12) << 10 : 0;
  }

  constexpr Release release() const {
    return bits(40, 1) != 0 ? Release::current : bits(41, 1) != 0 ? Release::v0_2 : Release::v0_1;
  }
  constexpr pid_t pid() const { return static_cast<pid_t>(bits(0, bits(40, 2) == 3 ? 10 : 22)); }
  constexpr std::uint64_t pid_namespace() const { return bits(22, 18); }
  constexpr std::uint64_t birth() const { return bits(43, release() == Release::v0_1 ? 21 : 20); }
  // On the file behind the structure: see shared_file.hpp.
  constexpr bool holds_lock() const { return release() != Release::v0_1 && bits(63, 1) != 0; }

  // A process has one name in every structure. Its signature adds whether it holds the lock.
  constexpr std::uint64_t name() const { return word_ & ~(holds_lock() ? bit(63) : 0); }
  constexpr ProcessId signature(bool lock) const { return ProcessId{word_ | (lock ? bit(63) : 0)}; }

 private:
  static constexpr std::uint64_t bit(int number) { return std::uint64_t{1} << number; }
  constexpr std::uint64_t bits(int first, int count) const { return (word_ >> first) % bit(count); }

  std::uint64_t word_;
};

enum class Liveness { alive, dead, unknown };

// What the caller can tell of a process that holds a slot in `shared`.
BUFMAP_API Liveness liveness(ProcessId process, const void* shared) noexcept;

// Whether a process that runs that release, or an earlier one, is known to hold a slot.
bool has_live_client(const ClientSlots& clients, Release latest) noexcept;

}  // namespace bufmap::detail
