// The pool suite: the time from a tag to its page, and how often the page is there.
#include "harness/machine.hpp"
#include "harness/pages.hpp"
#include "pool/experiments.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace bufmap::bench::pool {
namespace {

constexpr unsigned kMostBuffers = 1 << 28;
constexpr const char* kFormats = "lis, msr, oracleGeneral or spc";

// The caches of one size need `copies` pages for each buffer: together, or in one mapping, which
// the kernel refuses if it is larger than memory.
unsigned that_fits(Suite& suite, unsigned wanted, std::size_t copies, unsigned page_size) {
  unsigned buffers = wanted;
  while (buffers > 2048 && copies * buffers * page_size > available_memory()) {
    buffers /= 2;
  }
  if (buffers != wanted) {
    suite.note("memory is short, so a pool of " + size_name(wanted) + " buffers has only " +
               size_name(buffers));
  }
  return buffers;
}

Mapping::Kind choose_memory(Suite& suite, const std::string& pages) {
  if (suite.processes()) {
    if (suite.options().given("--pages") && pages == "huge") {
      throw std::invalid_argument("--pages huge is for threads; drop --processes");
    }
    suite.note("the peers serve threads only, and are left out");
    return Mapping::Kind::shared;
  }
  if (pages == "small") {
    forbid_huge_pages();
  }
  return pages == "huge" ? Mapping::Kind::huge_pages : Mapping::Kind::small_pages;
}

ReferenceOptions trace_options(const std::string& format, const std::string& columns,
                               unsigned page_size) {
  ReferenceOptions options{.format = find_format(format), .page_bytes = page_size};
  if (!format.empty() && options.format == nullptr) {
    throw std::invalid_argument("--trace-format: " + in_quotes(format) + " is none of " + kFormats);
  }
  try {
    options.columns = columns.empty() ? std::nullopt : std::optional(Columns(columns));
  } catch (const TraceError& error) {
    throw std::invalid_argument(std::string("--trace-columns: ") + error.what());
  }
  return options;
}

void add_timed_loads(Suite& suite, const std::vector<std::string>& loads,
                     const std::vector<std::string>& states, const std::vector<unsigned>& sizes,
                     Shape shape) {
  const unsigned most_clients = std::ranges::max(suite.sweep());
  shape.max_clients = std::max(shape.max_clients, most_clients);
  const auto shapes = [&](const std::vector<std::string>& family, const auto& usual) {
    std::vector<Shape> all;
    if (std::ranges::find_first_of(loads, family) == loads.end()) {
      return all;
    }
    for (const unsigned buffers : sizes.empty() ? usual() : sizes) {
      if (buffers < std::max(most_clients, 4U)) {
        throw std::invalid_argument("--sizes: a timed load needs 4 buffers, and one a client");
      }
      all.emplace_back(shape).buffers = buffers;
    }
    return all;
  };
  const auto for_reads = [&] {
    return std::vector{std::max(1024U, std::bit_ceil(static_cast<unsigned>(usable_cpus()))),
                       that_fits(suite, suite.quick() ? 16 << 10 : 256 << 10,
                                 contenders().size() + 1, shape.page_size)};
  };
  const auto for_steady = [&] {
    std::vector usual = {12U << 10};
    if (!suite.quick()) {
      usual.push_back(that_fits(suite, 100 << 10, 7, shape.page_size));
    }
    return usual;
  };
  const auto for_trees = [&] {
    return std::vector{that_fits(suite, suite.quick() ? 4 << 10 : 32 << 10, 26, shape.page_size)};
  };

  const Fixtures fixtures;
  for (const Shape& one : shapes(read_load_names(), for_reads)) {
    add_read_loads(suite, fixtures, one, loads, states);
  }
  for (const Shape& one : shapes(steady_load_names(), for_steady)) {
    add_steady_loads(suite, fixtures, one, loads);
  }
  for (const Shape& one : shapes(btree_load_names(), for_trees)) {
    add_btree_loads(suite, fixtures, one, loads);
  }
}

void pool_suite(Suite& suite) {
  std::vector<std::string> loads;
  for (const auto& family : {read_load_names(), steady_load_names(), btree_load_names()}) {
    loads.insert(loads.end(), family.begin(), family.end());
  }
  std::vector<std::string> states = {"fresh", "aged"};
  std::vector<std::string> traces = {"select_only", "read_write", "ddl", "scan"};
  std::vector<unsigned> sizes;
  std::string format, columns;
  std::string pages = "huge";
  unsigned page_size = 8192;
  unsigned max_clients = 256;
  Options& options = suite.options();
  options.texts("--loads", loads, "The timed loads", loads);
  options.texts("--states", states, "Whether other pages have been through first", states);
  options.texts("--traces", traces,
                "For hit rates: files, bundled traces, or scan. Giving only one "
                "of --traces and --loads leaves the other out");
  options.text("--trace-format", format,
               std::string("The files' form, if their names do not give it: ") + kFormats);
  options.text("--trace-columns", columns,
               "What each of the files' columns is, in order: key, page, pages, offset, sector, "
               "bytes, op or skip. A last ... allows more");
  options.numbers("--sizes", sizes,
                  "The buffers in each cache. By default 1K,256K for reads, 12K,100K for the "
                  "steady loads, 32K for the B+tree, and for a trace 1% to 50% of its pages",
                  1, kMostBuffers);
  options.number("--page-size", page_size, "The bytes in a buffer, and in a trace's page", 512,
                 65536);
  options.number("--max-clients", max_clients, "The clients that a pool has room for", 1, 16384);
  options.text("--pages", pages, "The memory's page size", {"small", "huge"});
  suite.parse();
  if (options.given("--loads") != options.given("--traces")) {
    (options.given("--loads") ? traces : loads).clear();
  }
  if (!std::has_single_bit(page_size)) {
    throw std::invalid_argument("--page-size: " + std::to_string(page_size) +
                                " is not a power of two");
  }
  if (!options.given("--traces") && !(format + columns).empty()) {
    throw std::invalid_argument("--trace-format and --trace-columns need files in --traces");
  }

  const ReferenceOptions reading = trace_options(format, columns, page_size);
  for (const std::string& trace : traces) {
    if (trace == "scan") {
      add_scan_survival(suite, sizes, max_clients);
    } else {
      add_hit_rates(suite, trace, reading, sizes, max_clients);
    }
  }
  if (!loads.empty()) {
    suite.interleave_memory();
    const Shape shape{0, page_size, max_clients, choose_memory(suite, pages)};
    add_timed_loads(suite, loads, states, sizes, shape);
  }
  suite.run();
}

}  // namespace
}  // namespace bufmap::bench::pool

int main(int argc, char** argv) {
  std::string description =
      "The buffer pool: from tag to page, under a B+tree, and hit rates.\nContenders:";
  for (const auto& spec : bufmap::bench::pool::contenders()) {
    description += std::string(" ") + spec.name;
    for (const auto& variant : spec.variants) {
      description += std::string(" ") + variant.name;
    }
  }
  description += "\nand for hit rates: lru arc s3_fifo bufmap_ring";
  return bufmap::bench::run_suite(argc, argv, "pool", description.c_str(),
                                  bufmap::bench::pool::pool_suite);
}
