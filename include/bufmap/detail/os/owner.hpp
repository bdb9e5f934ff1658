// The word that says which process holds a slot in shared memory.
//
// States: free, held by a process, or adopted by one that cleans up after a dead holder. Only the
// holder or the adopter frees a slot. An adopter that dies leaves it to be adopted again, so
// clean-up must be safe to repeat from any step. Every call is wait-free.
#pragma once

#include <bufmap/detail/os/atomic.hpp>

#include <cstdint>

namespace bufmap::detail {

class Owner {
 public:
  // No ProcessId has this bit: see src/os/process/identity.hpp.
  static constexpr std::uint64_t kAdopted = std::uint64_t{1} << 42;

  struct State {
    ProcessId holder() const noexcept { return ProcessId{word & ~kAdopted}; }
    bool is_free() const noexcept { return word == 0; }
    bool is_adopted() const noexcept { return (word & kAdopted) != 0; }

    friend bool operator==(State, State) = default;

    std::uint64_t word;
  };

  State state() const noexcept { return {word_.load(acquire)}; }  // Pairs with give_up().
  ProcessId holder() const noexcept { return state().holder(); }

  // Takes a slot that was seen free.
  bool try_claim(ProcessId self) noexcept { return replace({0}, static_cast<std::uint64_t>(self)); }

  // Takes a slot whose holder, in `seen`, is dead.
  bool try_adopt(State seen, ProcessId self) noexcept {
    return replace(seen, static_cast<std::uint64_t>(self) | kAdopted);
  }

  void give_up() noexcept { word_.store(0, release); }

 private:
  bool replace(State from, std::uint64_t to) noexcept {
    // Pairs with the release in give_up(). A dead holder's stores were ordered by its exit.
    return word_.compare_exchange(from.word, to, acquire, relaxed);
  }

  Atomic<std::uint64_t> word_;
};

}  // namespace bufmap::detail
