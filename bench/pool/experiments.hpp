// The suite's two kinds of experiment: how fast a cache is, and how often it hits.
#pragma once

#include "harness/suite.hpp"
#include "pool/cache.hpp"
#include "traces/references.hpp"

#include <string>
#include <vector>

namespace bufmap::bench::pool {

std::vector<std::string> load_names();

// Adds the loads on full caches of each shape, in each of the states "fresh" and "aged".
void add_timings(Suite& suite, const std::vector<Shape>& shapes,
                 const std::vector<std::string>& states, const std::vector<std::string>& loads);

// `trace` is a bundled trace, or a file to read by `options`. Without `sizes`, they are fractions
// of its pages.
void add_hit_rates(Suite& suite, const std::string& trace, const ReferenceOptions& options,
                   std::vector<unsigned> sizes, unsigned max_clients);

// How much of a working set is still cached after a long scan.
void add_scan_survival(Suite& suite, std::vector<unsigned> sizes, unsigned max_clients);

}  // namespace bufmap::bench::pool
