// The machine that the model imagines. docs/coherence.md says which figures are guesses.
#pragma once

#include <bufmap/numa.hpp>

#include <cstddef>
#include <string>
#include <vector>

namespace bufmap::bench::coherence {

using Time = double;  // Virtual nanoseconds.

inline constexpr unsigned kMostClients = 256;

struct Costs {
  Time within_node = 48;  // For a line to come from another core.
  Time across_nodes = 136;
  Time locked = 6;    // A read-modify-write or a full fence, with the line at hand.
  Time access = 0.5;  // Any other access, with the instructions around it.
  Time pause = 20;    // One turn of a spin loop, or a look at the clock.
  Time system_call = 500;
  Time wake_up = 5000;  // From a futex's wake until the sleeper can run.
};

// Where a client runs. CPUs and cores are numbered in order of first use.
struct Placement {
  unsigned cpu, core, node;
};

struct Machine {
  // Throws std::invalid_argument if bufmap::numa does not accept `layout`.
  static Machine of(const std::string& layout, numa::ClientPolicy policy, unsigned clients);

  // How many times longer a client's instructions take beside its SMT siblings.
  double slowdown(unsigned client) const;

  std::vector<Placement> clients;
  std::size_t line_bytes = 64;
  Costs costs{};
};

}  // namespace bufmap::bench::coherence
