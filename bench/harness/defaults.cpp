#include "harness/defaults.hpp"

#include <algorithm>

namespace bufmap::bench {

std::vector<unsigned> counts_up_to(std::vector<unsigned> counts, std::size_t cpus) {
  const auto full = static_cast<unsigned>(std::min<std::size_t>(cpus, kMaxClients));
  while (2 * counts.back() < full) {
    counts.push_back(2 * counts.back());
  }
  const auto place = std::lower_bound(counts.begin(), counts.end(), full);
  if (place == counts.end() || *place != full) {
    counts.insert(place, full);
  }
  return counts;
}

}  // namespace bufmap::bench
