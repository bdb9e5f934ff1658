// Reads of pages that stay in the cache, and one load of reads that evicts.
#include "harness/pages.hpp"
#include "harness/zipf.hpp"
#include "pool/experiments.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace bufmap::bench::pool {
namespace {

// `evicting` comes last, since it displaces the pages that the others read.
constexpr std::array<LoadKind, 5> kLoads = {{
    {"dependent", Load::dependent, "Each read's page depends on the page before it."},
    {"independent", Load::independent, "Random resident pages, whose cache misses can overlap."},
    {"zipf", Load::zipf, "Resident pages by Zipf's law, with exponent 0.99."},
    {"hot", Load::hot, "Every client reads the same page."},
    {"evicting", Load::evicting, "Zipf's law over four times as many pages as there are buffers."},
}};

// The caches of one shape and age, each built when a round first needs it.
class Fixture {
 public:
  Fixture(Suite& suite, const Shape& shape, bool aged)
      : suite_(suite), shape_(shape), aged_(aged) {}

  Work work(Load load, unsigned round) {
    const std::uint32_t pages = load == Load::evicting ? 4 * shape_.buffers : resident();
    std::vector<std::uint32_t>& zipf = zipf_[load];
    if (zipf.empty() && (load == Load::zipf || load == Load::evicting)) {
      zipf = zipf_sequence(pages);
    }
    return {load, pages, zipf, round};
  }

  Cache& cache(const ContenderSpec& spec, const Work& work) {
    Built& built = built_[&spec];
    if (!built.cache) {
      built.cache = build(spec);
    }
    if (work.load == Load::evicting && !std::exchange(built.evicting, true)) {
      built.cache->replay(work.zipf.first(work.zipf.size() / 2));
    }
    return *built.cache;
  }

 private:
  struct Built {
    std::unique_ptr<Cache> cache;
    bool evicting = false;
  };

  std::uint32_t resident() const { return shape_.buffers / 4 * 3; }

  std::unique_ptr<Cache> build(const ContenderSpec& spec) const {
    constexpr unsigned kQuietPasses = 8, kMostPasses = 20;
    Shape shape = shape_;
    shape.pages = resident();
    require_memory(shape.buffers, shape, spec.name);
    std::unique_ptr<Cache> cache = spec.make(shape);
    if (aged_ && spec.has_table) {
      cache->replay(shuffled(4 * shape.buffers, 3 * shape.buffers, 0));
    }
    // A policy may need to see a page several times to keep it, and bufmap a few more to move it.
    for (unsigned pass = 1, quiet = 0; pass <= kMostPasses && quiet < kQuietPasses; ++pass) {
      quiet = cache->replay(shuffled(0, resident(), pass)) == 0 ? quiet + 1 : 0;
    }
    if (shape.memory == Mapping::Kind::huge_pages) {
      try {
        collapse_into_huge_pages();  // RocksDB's tables come from malloc.
      } catch (const std::runtime_error& error) {
        suite_.note(error.what());
      }
    }
    return cache;
  }

  Suite& suite_;
  Shape shape_;
  bool aged_;
  std::map<Load, std::vector<std::uint32_t>> zipf_;
  std::map<const ContenderSpec*, Built> built_;
};

void add_load(Suite& suite, const Fixtures& fixtures, const Shape& shape, const std::string& state,
              const LoadKind& kind) {
  const std::string fixture_name = size_name(shape.buffers) + " " + state;
  const Load load = kind.load;
  Experiment experiment{.name = kind.name + (" " + fixture_name),
                        .description = kind.description,
                        .unit = "pages/s",
                        .seconds = 0.02,
                        .sample_every = kStepsPerGroup};
  if (load == Load::evicting) {
    experiment.plotted = {"hit_rate"};
  }
  for (const unsigned clients : suite.sweep()) {
    for (const ContenderSpec& spec : contenders()) {
      if ((load == Load::evicting && !spec.has_table) ||
          (suite.processes() && !spec.serves_processes)) {
        continue;
      }
      const auto add = [&](const char* name, Access access) {
        const auto run = [=, &suite, &spec](Round& round) {
          Fixture& fixture = fixtures.get<Fixture>(fixture_name, suite, shape, state == "aged");
          const Work work = fixture.work(load, round.plan().number);
          time_round(fixture.cache(spec, work), work, access, round);
        };
        suite.add(experiment,
                  {.contender = name, .role = spec.role, .clients = clients, .run = run});
      };
      add(spec.name, Access::pinned);
      for (const auto& [name, access] : spec.variants) {
        if (load != Load::evicting && (access != Access::batch || load != Load::dependent)) {
          add(name, access);
        }
      }
    }
  }
}

}  // namespace

std::vector<std::string> read_load_names() { return names_of(kLoads); }

void add_read_loads(Suite& suite, const Fixtures& fixtures, const Shape& shape,
                    const std::vector<std::string>& loads, const std::vector<std::string>& states) {
  for (const std::string& state : states) {
    for (const LoadKind& kind : kLoads) {
      // Eviction ages a fresh cache at once, so one of the states is enough.
      const bool wanted = kind.load != Load::evicting || &state == &states.back();
      if (wanted && std::ranges::count(loads, kind.name) != 0) {
        add_load(suite, fixtures, shape, state, kind);
      }
    }
  }
}

}  // namespace bufmap::bench::pool
