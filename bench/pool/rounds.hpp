// What the timed loads have in common.
#pragma once

#include "pool/cache.hpp"

#include <string>
#include <vector>

namespace bufmap::bench::pool {

inline constexpr unsigned kStepsPerGroup = 509;
static_assert(kStepsPerGroup <= kDraws);

struct LoadKind {
  const char* name;
  Load load;
  const char* description;
};

std::vector<std::string> names_of(const auto& loads) {
  std::vector<std::string> names;
  names.reserve(loads.size());
  for (const auto& load : loads) {
    names.emplace_back(load.name);
  }
  return names;
}

// Caches are large, so all the loads together keep one fixture at a time. Copies share it.
class Fixtures {
 public:
  template <class T, class... Arguments>
  T& get(const std::string& name, Arguments&&... arguments) const {
    std::shared_ptr<void>& fixture = current_->get(name);
    if (!fixture) {
      fixture = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    }
    return *static_cast<T*>(fixture.get());
  }

 private:
  using Current = Cached<std::shared_ptr<void>>;

  std::shared_ptr<Current> current_ = std::make_shared<Current>();
};

std::string size_name(std::uint32_t buffers);
std::vector<std::uint32_t> shuffled(std::uint32_t first, std::uint32_t count, unsigned seed);

// Throws unless there is memory for so many pages.
void require_memory(std::size_t pages, const Shape& shape, const char* user);

// A short round to run first, since another contender has just had the processor's caches.
Round warming_for(const Round& round);
double per_step(const Round& round, const char* counter);

// Warms, measures, and reports the hit rate.
void time_round(Cache& cache, const Work& work, Access access, Round& round);

}  // namespace bufmap::bench::pool
