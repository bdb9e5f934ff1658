// The table suite: bufmap beside the table that it replaces, and beside other concurrent maps.
#include "harness/defaults.hpp"
#include "harness/machine.hpp"
#include "harness/pages.hpp"
#include "table/sweep.hpp"

#include <algorithm>
#include <stdexcept>

namespace bufmap::bench {
namespace {

std::vector<const ContenderSpec*> built_contenders() {
  return {
      &kBufmap, &kDynahash128, &kDynahash128Lwlock, &kDynahash128Scalable, &kDynahash16,
#ifdef BUFMAP_HAVE_TBB
      &kTbb,
#endif
#ifdef BUFMAP_HAVE_CUCKOO
      &kCuckoo,
#endif
#ifdef BUFMAP_HAVE_URCU
      &kUrcu,
#endif
#ifdef BUFMAP_HAVE_CDS
      &kCds,
#endif
#ifdef BUFMAP_HAVE_BOOST
      &kBoost,
#endif
#ifdef BUFMAP_HAVE_FOLLY
      &kFolly,
#endif
  };
}

TableSettings choose_settings(Suite& suite, bool aged, Blocks blocks, bool huge_pages) {
  const std::vector<unsigned> clients = suite.sweep();
  TableSettings settings{
      .contenders = built_contenders(),
      .max_clients = std::max(*std::max_element(clients.begin(), clients.end()), 256U),
      .ageing_passes = aged ? (suite.quick() ? 2U : 10U) : 0U,
      .blocks = blocks,
      .huge_pages = huge_pages,
      .memory = huge_pages ? Mapping::Kind::huge_pages : Mapping::Kind::small_pages};
  if (suite.processes()) {
    if (huge_pages) {
      throw std::invalid_argument("--pages huge is for threads; drop --processes");
    }
    settings.memory = Mapping::Kind::shared;
    std::erase_if(settings.contenders,
                  [](const ContenderSpec* one) { return !one->serves_processes; });
    suite.note("the peers serve threads only, and are left out");
  }
  for (const ContenderSpec* spec : settings.contenders) {
    if (spec->max_clients < settings.max_clients) {
      suite.note(std::string(spec->name) + " stops at " + std::to_string(spec->max_clients) +
                 " clients");
    }
  }
  suite.interleave_memory();
  if (!huge_pages) {
    forbid_huge_pages();
  }
  suite.note(huge_pages ? "all tables are in huge pages" : "all tables are in small pages");
  return settings;
}

void table_suite(Suite& suite) {
  std::vector<std::string> loads = load_names();
  std::vector<unsigned> sizes = {16 << 10, 1 << 20};
  std::vector<std::string> traces = {"read_write"};
  std::string pages = "small";
  std::string blocks = "scattered";
  bool aged = true;
  Options& options = suite.options();
  options.texts("--loads", loads, "The synthetic loads; all by default", load_names());
  options.numbers("--sizes", sizes, "The entries in each table, such as 16K,1M,16M", 64, 1 << 28);
  options.texts("--traces", traces,
                "Traces to replay: files, or select_only, read_write and ddl. Giving only one of "
                "--traces and --loads leaves the other out");
  options.flag("--aged,!--fresh", aged,
               "First replace every entry ten times over, as by default, or do not");
  options.text("--blocks", blocks, "Which blocks the tables hold", {"scattered", "runs"});
  options.text("--pages", pages, "The page size of every table", {"small", "huge"});
  suite.parse();
  if (options.given("--loads") != options.given("--traces")) {
    (options.given("--loads") ? traces : loads).clear();
  }

  const TableSettings settings = choose_settings(
      suite, aged, blocks == "runs" ? Blocks::runs : Blocks::scattered, pages == "huge");
  Cached<Fixture, std::uint32_t> fixture;
  // A large machine's caches can hold the table of 1M entries.
  constexpr std::size_t kPastCaches = 16 << 20;
  if (!options.given("--sizes") && !suite.quick() && is_large(usable_cpus()) &&
      kPastCaches * kMostBytesPerEntry * settings.contenders.size() <= available_memory() / 2) {
    sizes.push_back(kPastCaches);
  }
  for (const std::string& trace : traces) {
    add_replay(suite, settings, trace);
  }
  for (const unsigned entries : sizes) {
    add_sweep(suite, settings, fixture, entries, loads);
  }
  suite.run();
}

}  // namespace
}  // namespace bufmap::bench

int main(int argc, char** argv) {
  std::string description = "The buffer table, on synthetic loads and real traces.\nContenders:";
  for (const bufmap::bench::ContenderSpec* spec : bufmap::bench::built_contenders()) {
    description += std::string(" ") + spec->name;
  }
  description +=
      "\nand in single loads: floor (dependent), bufmap_single (batch), "
      "bufmap_exact (hints), bufmap_idle (idle)";
  return bufmap::bench::run_suite(argc, argv, "table", description.c_str(),
                                  bufmap::bench::table_suite);
}
