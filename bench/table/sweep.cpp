#include "table/sweep.hpp"

#include "harness/machine.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace bufmap::bench {
namespace {

struct LoadInfo {
  std::string_view name;
  Load load;
  bool many_clients;  // By default it has every count to 256, and not only to the CPUs.
  const char* unit;
  const char* description;
};

// Those that change the table come last, so that the others find it as it was built.
constexpr std::array<LoadInfo, 13> kLoads = {{
    {"step", Load::step, false, "steps/s",
     "A buffer manager's whole step: find a random page's id, and check its descriptor's tag."},
    {"uniform", Load::uniform, true, "lookups/s", "Independent hits on random entries."},
    {"dependent", Load::dependent, true, "lookups/s",
     "Hits whose tag depends on the answer before. The floor is one random cache-line read, in "
     "an array as large as bufmap's table."},
    {"zipf", Load::zipf, true, "lookups/s", "Hits that follow Zipf's law, with exponent 0.99."},
    {"hot", Load::hot, true, "lookups/s", "Every client looks up the same tag."},
    {"misses", Load::misses, true, "lookups/s", "Lookups of absent tags."},
    {"batch", Load::batch, false, "lookups/s",
     "Uniform hits in batches of 64, beside bufmap's single lookups. Latency is a batch's."},
    {"hint", Load::hint, false, "lookups/s", "Uniform hits by hint, beside the exact lookup."},
    {"hint_dependent", Load::hint_dependent, false, "lookups/s",
     "Dependent hits by hint, beside the exact lookup."},
    {"hint_batch", Load::hint_batch, false, "lookups/s",
     "Uniform hits by hint in batches of 64, beside exact batches. Latency is a batch's."},
    {"mixed", Load::mixed, false, "accesses/s", "Nine hits to each replacement, at random."},
    {"churn", Load::churn, true, "replacements/s",
     "A full table in which every access misses: look up, erase a victim, insert."},
    {"idle", Load::churn, false, "replacements/s",
     "Churn with 5,000 idle clients attached, beside churn with none."},
}};

// Roughly, on a Skylake Xeon at 2.0 GHz.
constexpr double kSecondsPerInsert = 5e-7;
constexpr double kSecondsPerClient = 1e-4;  // To start it, and to collect its report.

// The load that makes a hint load's requests by exact lookups.
std::optional<Load> exact_form(Load load) {
  switch (load) {
    case Load::hint:
      return Load::uniform;
    case Load::hint_dependent:
      return Load::dependent;
    case Load::hint_batch:
      return Load::batch;
    default:
      return std::nullopt;
  }
}

std::string size_name(std::uint32_t entries) {
  if (entries % (1 << 20) == 0) {
    return std::to_string(entries >> 20) + "M";
  }
  return entries % 1024 == 0 ? std::to_string(entries >> 10) + "K" : std::to_string(entries);
}

}  // namespace

std::vector<std::string> load_names() {
  std::vector<std::string> names;
  names.reserve(kLoads.size());
  for (const LoadInfo& info : kLoads) {
    names.emplace_back(info.name);
  }
  return names;
}

bool takes_part(Suite& suite, const ContenderSpec& spec, unsigned clients) {
  return clients <= spec.max_clients &&
         (!spec.needs_own_cpus || clients <= usable_cpus() || suite.options().given("--clients"));
}

void add_sweep(Suite& suite, const TableSettings& settings, Cached<Fixture, std::uint32_t>& fixture,
               std::uint32_t entries, const std::vector<std::string>& loads) {
  const auto tables = [&settings, &fixture, entries]() -> Fixture& {
    return fixture.get(entries, entries, settings);
  };
  if (!loads.empty()) {
    suite.expect_set_up(kSecondsPerInsert * entries *
                        static_cast<double>(settings.contenders.size()) *
                        (1 + 2 * settings.ageing_passes));
  }
  for (const LoadInfo& info : kLoads) {
    if (std::find(loads.begin(), loads.end(), info.name) == loads.end()) {
      continue;
    }
    for (const unsigned clients : info.many_clients ? suite.sweep() : suite.sweep({1, 2})) {
      if (clients > entries / 2) {
        throw std::invalid_argument("--sizes: " + std::to_string(clients) +
                                    " clients need at least twice as many entries");
      }
      // The default sweep has two minutes, and favours the client counts that are quoted.
      const bool quoted = clients <= 2 || clients == usable_cpus();
      const bool batched = info.load == Load::batch || info.load == Load::hint_batch;
      const Experiment experiment{.name = std::string(info.name) + " " + size_name(entries) +
                                          (settings.ageing_passes != 0 ? " aged" : "") +
                                          (settings.blocks == Blocks::runs ? " runs" : ""),
                                  .description = info.description,
                                  .unit = info.unit,
                                  .seconds = quoted ? 0.032 : 0.02,
                                  .rounds = quoted ? 5U : 3U,
                                  .sample_every = batched ? kBatchesPerGroup : kGroup};
      const auto add = [&](const char* name, Role role, const ContenderSpec& spec, Load load) {
        suite.add(experiment, {.contender = name,
                               .role = role,
                               .clients = clients,
                               .run = [tables, &spec,
                                       load](Round& round) { tables().measure(spec, load, round); },
                               .set_up = experiment.seconds / 4 + kSecondsPerClient * clients});
      };
      if (info.name == "idle") {
        for (const ContenderSpec* spec : {&kBufmapWithIdleClients, &kBufmapWithoutIdleClients}) {
          add(spec->name, spec->role, *spec, info.load);
        }
        continue;
      }
      if (const std::optional<Load> exact = exact_form(info.load)) {
        add(kBufmap.name, Role::ours, kBufmap, info.load);
        add("bufmap_exact", Role::reference, kBufmap, *exact);
        continue;
      }
      for (const ContenderSpec* spec : settings.contenders) {
        if (takes_part(suite, *spec, clients) && (info.load != Load::batch || spec->has_batches)) {
          add(spec->name, spec->role, *spec, info.load);
        }
      }
      if (info.load == Load::batch) {
        add("bufmap_single", Role::reference, kBufmap, Load::unbatched);
      } else if (info.load == Load::dependent) {
        suite.add(experiment, {.contender = "floor",
                               .role = Role::reference,
                               .clients = clients,
                               .run = [tables](Round& round) { tables().measure_floor(round); }});
      }
    }
  }
}

}  // namespace bufmap::bench
