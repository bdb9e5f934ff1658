// Reads and writes of more pages than the cache holds, as on a server, which never stops missing.
#include "harness/machine.hpp"
#include "pool/experiments.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace bufmap::bench::pool {
namespace {

constexpr std::array<LoadKind, 2> kSteadyLoads = {{
    {"steady_uniform", Load::steady_uniform, "Random pages. A tenth of the steps write."},
    {"steady_skewed", Load::steady_skewed,
     "A fifth of the pages gets four fifths of the steps. A tenth of the steps write."},
}};

constexpr std::array kPercentsOfTheCache = {102U, 110U, 150U, 300U, 700U};

using SteadyCaches = std::map<const ContenderSpec*, std::unique_ptr<Cache>>;

// Fills a cache, and then gives it four requests for each buffer.
std::unique_ptr<Cache> warmed(const ContenderSpec& spec, const Shape& shape, const Work& work) {
  require_memory(shape.buffers, shape, spec.name);
  std::unique_ptr<Cache> cache = spec.make(shape);
  std::vector<std::uint32_t> requests = shuffled(0, shape.pages, 0);
  requests.resize(std::min(shape.pages, 2 * shape.buffers));
  cache->replay(requests);
  requests.resize((4 * std::size_t{shape.buffers} / kDraws + 1) * kDraws);
  Random random(UINT64_MAX);  // No round has this seed.
  for (std::size_t first = 0; first < requests.size(); first += kDraws) {
    work.draw(random, std::span(requests).subspan(first).first<kDraws>());
  }
  cache->replay(requests);
  return cache;
}

void add_steady_point(Suite& suite, const Fixtures& fixtures, Shape shape, const LoadKind& kind,
                      unsigned percent, unsigned clients) {
  shape.pages = static_cast<std::uint32_t>(std::uint64_t{shape.buffers} * percent / 100);
  const std::string name = kind.name + (" " + size_name(shape.buffers));
  const Experiment experiment{
      .name = name + (clients == 1 ? "" : " with " + std::to_string(clients) + " clients"),
      .description = kind.description,
      .unit = "pages/s",
      .x_axis = "% of the cache",
      .plotted = {"hit_rate"},
      .seconds = 0.02,
      .sample_every = kStepsPerGroup};
  for (const ContenderSpec& spec : contenders()) {
    const auto run = [=, &spec, load = kind.load](Round& round) {
      const Work work{load, shape.pages, {}, round.plan().number};
      auto& cache = fixtures.get<SteadyCaches>(name + " " + std::to_string(percent))[&spec];
      if (!cache) {
        cache = warmed(spec, shape, work);
      }
      time_round(*cache, work, Access::pinned, round);
    };
    if (spec.writes) {
      suite.add(experiment, {.contender = spec.name,
                             .role = spec.role,
                             .clients = clients,
                             .x = percent,
                             .run = run});
    }
  }
}

}  // namespace

std::vector<std::string> steady_load_names() { return names_of(kSteadyLoads); }

void add_steady_loads(Suite& suite, const Fixtures& fixtures, const Shape& shape,
                      const std::vector<std::string>& loads) {
  std::vector<unsigned> usual = {1};
  if (const auto cpus = static_cast<unsigned>(usable_cpus()); cpus > 1) {
    usual.push_back(cpus);
  }
  for (const LoadKind& kind : kSteadyLoads) {
    if (std::ranges::count(loads, kind.name) == 0) {
      continue;
    }
    for (const unsigned percent : kPercentsOfTheCache) {
      for (const unsigned clients : suite.clients(usual)) {
        add_steady_point(suite, fixtures, shape, kind, percent, clients);
      }
    }
  }
}

}  // namespace bufmap::bench::pool
