#include "harness/machine.hpp"
#include "pool/experiments.hpp"
#include "pool/simulations.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <numeric>
#include <set>

namespace bufmap::bench::pool {
namespace {

constexpr std::uint32_t kSmallestPage = 512;  // Its size does not change a hit rate.

std::vector<unsigned> fractions_of(std::uint32_t pages) {
  std::set<unsigned> sizes;
  for (const unsigned part : {100U, 20U, 10U, 4U, 2U}) {
    sizes.insert(std::max(pages / part, 1U));
  }
  return {sizes.begin(), sizes.end()};
}

std::vector<std::uint32_t> in_order(std::uint32_t first, std::uint32_t count) {
  std::vector<std::uint32_t> pages(count);
  std::iota(pages.begin(), pages.end(), first);
  return pages;
}

double percent_surviving(Cache& cache, std::uint32_t buffers, bool in_ring) {
  const std::vector<std::uint32_t> working_set = in_order(0, (buffers + 1) / 2);
  cache.replay(in_order(buffers, 2 * buffers));
  for (int pass = 0; pass < 3; ++pass) {
    cache.replay(working_set);
  }
  const std::vector<std::uint32_t> scanned = in_order(3 * buffers, 10 * buffers);
  in_ring ? cache.replay_in_ring(scanned) : cache.replay(scanned);
  const auto lost = static_cast<double>(cache.replay(working_set));
  return 100 - 100 * lost / static_cast<double>(working_set.size());
}

}  // namespace

void add_hit_rates(Suite& suite, const std::string& trace, const ReferenceOptions& options,
                   std::vector<unsigned> sizes, unsigned max_clients) {
  const std::string bundled = data_directory("traces") + "/" + trace + ".csv.xz";
  const auto references = std::make_shared<const References>(std::filesystem::exists(bundled)
                                                                 ? read_references(bundled)
                                                                 : read_references(trace, options));
  const std::size_t count = references->pages.size();
  suite.note(trace + " has " + std::to_string(count) + " references to " +
             std::to_string(references->distinct) + " pages, read as " + references->read_as);
  if (sizes.empty()) {
    sizes = fractions_of(references->distinct);
  }
  const Experiment experiment{.name = "hit rate " + trace,
                              .description = "One client reads each page, from a cold start.",
                              .unit = "% of references",
                              .x_axis = "buffers",
                              .rounds = 1};
  for (const unsigned buffers : sizes) {
    const auto add = [&](const char* name, Role role, const std::function<std::uint64_t()>& hits) {
      const auto run = [=](Round& round) {
        round.set_rate(100.0 * static_cast<double>(hits()) / static_cast<double>(count));
      };
      suite.add(experiment, {.contender = name, .role = role, .x = buffers, .run = run});
    };
    for (const auto& [name, policy] :
         {std::pair("lru", &lru_hits), {"arc", &arc_hits}, {"s3_fifo", &s3_fifo_hits}}) {
      add(name, Role::reference, [=, simulate = policy] { return simulate(*references, buffers); });
    }
    for (const ContenderSpec& spec : contenders()) {
      // The partitioned pool has bufmap's policy.
      if (spec.role == Role::ours || spec.role == Role::peer) {
        add(spec.name, spec.role, [=, &spec] {
          const Shape shape{buffers, kSmallestPage, max_clients, Mapping::Kind::small_pages};
          return count - spec.make(shape)->replay(references->pages);
        });
      }
    }
  }
}

void add_scan_survival(Suite& suite, std::vector<unsigned> sizes, unsigned max_clients) {
  if (sizes.empty()) {
    sizes = {1024, 16384};
  }
  const Experiment experiment{
      .name = "scan survival",
      .description =
          "In a full cache, half its size is read three times, and then ten times its size once.",
      .unit = "% of the working set",
      .x_axis = "buffers",
      .rounds = 1};
  for (const unsigned buffers : sizes) {
    for (const ContenderSpec& spec : contenders()) {
      const auto add = [&](const char* name, bool in_ring) {
        const auto run = [=, &spec](Round& round) {
          const Shape shape{buffers, kSmallestPage, max_clients, Mapping::Kind::small_pages};
          round.set_rate(percent_surviving(*spec.make(shape), buffers, in_ring));
        };
        suite.add(experiment, {.contender = name, .role = spec.role, .x = buffers, .run = run});
      };
      if (spec.role == Role::ours || spec.role == Role::peer) {
        add(spec.name, false);
      }
      if (spec.role == Role::ours) {
        add("bufmap_ring", true);
      }
    }
  }
}

}  // namespace bufmap::bench::pool
