// How the suites' defaults follow the machine. These are pure, so that tests can describe any.
#pragma once

#include <cstddef>
#include <vector>

namespace bufmap::bench {

inline constexpr unsigned kMaxClients = 16384;

// A large machine gets the whole experiment by default, and any other a short one.
constexpr bool is_large(std::size_t cpus) { return cpus >= 32; }

// `counts`, which ascend, with a client for each CPU among them. They double until they get there.
std::vector<unsigned> counts_up_to(std::vector<unsigned> counts, std::size_t cpus);

}  // namespace bufmap::bench
