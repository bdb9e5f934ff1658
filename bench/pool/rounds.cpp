#include "pool/rounds.hpp"

#include "harness/machine.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace bufmap::bench::pool {

std::string size_name(std::uint32_t buffers) {
  return buffers % 1024 == 0 ? std::to_string(buffers / 1024) + "K" : std::to_string(buffers);
}

std::vector<std::uint32_t> shuffled(std::uint32_t first, std::uint32_t count, unsigned seed) {
  std::vector<std::uint32_t> pages(count);
  std::iota(pages.begin(), pages.end(), first);
  std::shuffle(pages.begin(), pages.end(), std::mt19937_64(seed));
  return pages;
}

void require_memory(std::size_t pages, const Shape& shape, const char* user) {
  if (pages * shape.page_size > available_memory()) {
    throw std::runtime_error(std::string("no memory is left for ") + user +
                             "; give smaller --sizes or fewer --contenders");
  }
}

Round warming_for(const Round& round) {
  Round::Plan plan = round.plan();
  plan.clients = 1;
  plan.seconds /= 4;
  return Round(plan);
}

double per_step(const Round& round, const char* counter) {
  return round.get(counter) / static_cast<double>(std::max<std::uint64_t>(round.operations(), 1));
}

void time_round(Cache& cache, const Work& work, Access access, Round& round) {
  cache.prepare(access);
  Work other = work;
  other.seed += work.load == Load::hot ? 0 : 1U << 16;
  warming_for(round).measure([&](Client& client) { cache.run(other, access, client); });
  round.measure([&](Client& client) { cache.run(work, access, client); });
  round.set("hit_rate", std::max(1 - per_step(round, "misses"), 0.0));
}

}  // namespace bufmap::bench::pool
