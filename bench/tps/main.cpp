// Transactions per second against clients, through the buffer pool. See docs/tps.md.
#include "harness/machine.hpp"
#include "harness/suite.hpp"
#include "tps/fit.hpp"
#include "tps/placement.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <stdexcept>

namespace bufmap::bench::tps {
namespace {

// The memory in which each round of an experiment builds its pool.
struct Arena {
  Arena(std::size_t bytes, Mapping::Kind kind, Placement& placement) : mapping(bytes, kind) {
    placement.place(mapping.span());
    std::memset(mapping.data(), 0, bytes);
  }

  Mapping mapping;
};

class Sweep {
 public:
  explicit Sweep(Suite& suite) : suite_(suite), placement_(suite) {
    Options::Names all;
    for (const Preset& preset : presets()) {
      all.push_back(preset.name);
    }
    Options& options = suite.options();
    options.texts("--presets", names_, "The experiments; by default all", all);
    options.flag("--published", published_,
                 "Repeat the published experiments: their sizes, their two designs and their work");
    options.text("--load", load_, "Replaces the preset's transaction",
                 {"select_only", "read_write"});
    options.number("--scale", scale_, "pgbench's scale; by default fitted to the machine", 1,
                   Schema::kMaxScale);
    options.number("--pool-size", pool_bytes_,
                   "In bytes; by default the preset's share of the data", kPageBytes, 0x1p41);
    options.number("--work", work_, "Nanoseconds of other work in each transaction", 0, 1e8);
    options.text("--files", files_, "Keep the pages in files under this directory, not in memory");
    options.flag("--cleaner", cleaner_, "Run one page cleaner beside the clients");
    bool small_pages = false;
    options.flag("--small-pages", small_pages, "Do not ask for huge pages; processes never do");
    suite.parse();
    kind_ = small_pages || suite.processes() ? Mapping::Kind::shared : Mapping::Kind::huge_pages;
    if (!files_.empty() && !std::filesystem::is_directory(files_)) {
      throw std::invalid_argument("--files " + files_ + ": not a directory");
    }
  }

  void run() {
    placement_.place_clients();
    suite_.note(files_.empty() ? "a miss copies its page from memory"
                               : "a miss reads its page from a file");
    suite_.note(kind_ == Mapping::Kind::huge_pages
                    ? "memory is in transparent huge pages where the kernel grants them"
                    : "memory is shared, in small pages");
    const Host host = Host::of(require(numa::Topology::discover(), "this machine's topology"),
                               usable_cpus(), available_memory());
    for (const Preset& preset : presets()) {
      if (is_chosen(preset)) {
        add(preset, host);
      }
    }
    suite_.run();
  }

 private:
  bool is_chosen(const Preset& preset) const {
    const bool can_run = !published_ || !preset.published.empty();
    const bool named = std::ranges::count(names_, preset.name) != 0;
    if (named && !can_run) {
      throw std::invalid_argument("--published: " + preset.name + " has no published curve");
    }
    return named || (names_.empty() && can_run);
  }

  std::vector<Contender> contenders_of(const Preset& preset) const {
    std::vector<Contender> chosen;
    if (published_) {
      chosen = {kBufmap, *preset.patched, *preset.unpatched};
      chosen[1].role = Role::ours;  // Its ratio is the one to set beside the published gain.
    } else {
      for (const Contender* contender : preset.contenders) {
        chosen.push_back(*contender);
      }
    }
    return chosen;
  }

  void add(const Preset& preset, const Host& host) {
    const std::vector<unsigned> counts = suite_.sweep(preset.clients);
    const Request request{
        .most_clients = std::ranges::max(counts),
        .scale = scale_,
        .pool_bytes = pool_bytes_,
        .quick = suite_.quick(),
        .published = published_,
        .writes = load_.empty() ? preset.writes : load_ == "read_write",
        .process_page_bytes = suite_.processes() ? static_cast<std::size_t>(getpagesize()) : 0};
    const Fit sizes = fit(preset, request, host);
    suite_.note(sizes.explanation);
    suite_.expect_set_up(sizes.first_set_up);
    const unsigned work = published_ && !suite_.options().given("--work") ? preset.work : work_;
    if (work != 0) {
      suite_.note((work == work_ ? "" : preset.name + ": ") + "each transaction does " +
                  std::to_string(work) + " ns of other work");
    }
    const Load load{request.writes, sizes.buffers, work == 0 ? 0 : work_steps_for(work), cleaner_};

    Experiment experiment{.name = preset.name,
                          .description = preset.description,
                          .unit = "tps",
                          .published = preset.published,
                          .plotted = {"hit_rate"},
                          .seconds = sizes.window,
                          .sample_every = work < 10'000 ? 31U : 1U};
    // The published curves say nothing of another transaction or ratio.
    if (load.writes != preset.writes || pool_bytes_ != 0) {
      experiment.description = std::string(load.writes ? "TPC-B-like" : "Select-only") +
                               ", with the preset changed by the command line";
      experiment.published.clear();
    }

    const std::size_t bytes = pool_bytes(sizes.buffers, request.most_clients);
    for (const unsigned clients : counts) {
      for (const Contender& contender : contenders_of(preset)) {
        const auto run_round = [this, contender, load, bytes, scale = sizes.scale](Round& round) {
          const Memory memory = arena_.get(bytes, bytes, kind_, placement_).mapping.span();
          Database& database = database_.get(scale, scale, files_, kind_,
                                             [this](Memory pages) { placement_.place(pages); });
          contender.run(round, load, contender.hot_pages, database, memory);
        };
        suite_.add(experiment, {.contender = contender.name,
                                .role = contender.role,
                                .clients = clients,
                                .run = run_round,
                                .set_up = sizes.round_set_up});
      }
    }
  }

  Suite& suite_;
  Placement placement_;
  Mapping::Kind kind_{};
  Options::Names names_;
  std::string load_, files_;
  bool cleaner_ = false, published_ = false;
  unsigned scale_ = 0, work_ = 0;
  std::uint64_t pool_bytes_ = 0;
  Cached<Arena, std::size_t> arena_;
  Cached<Database, std::uint32_t> database_;
};

}  // namespace
}  // namespace bufmap::bench::tps

int main(int argc, char** argv) {
  using namespace bufmap::bench;
  return run_suite(argc, argv, "tps", "pgbench's page accesses through the buffer pool.",
                   [](Suite& suite) { tps::Sweep(suite).run(); });
}
