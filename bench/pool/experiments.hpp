// The suite's two kinds of experiment: how fast a cache is, and how often it hits.
#pragma once

#include "harness/suite.hpp"
#include "pool/rounds.hpp"
#include "traces/references.hpp"

#include <string>
#include <vector>

namespace bufmap::bench::pool {

// The timed loads come in three families. Each function adds those of its own that `loads` names.
std::vector<std::string> read_load_names();
std::vector<std::string> steady_load_names();
std::vector<std::string> btree_load_names();
// The states are "fresh" and "aged".
void add_read_loads(Suite& suite, const Fixtures& fixtures, const Shape& shape,
                    const std::vector<std::string>& loads, const std::vector<std::string>& states);
void add_steady_loads(Suite& suite, const Fixtures& fixtures, const Shape& shape,
                      const std::vector<std::string>& loads);
void add_btree_loads(Suite& suite, const Fixtures& fixtures, const Shape& shape,
                     const std::vector<std::string>& loads);

// `trace` is a bundled trace, or a file to read by `options`. Without `sizes`, they are fractions
// of its pages.
void add_hit_rates(Suite& suite, const std::string& trace, const ReferenceOptions& options,
                   std::vector<unsigned> sizes, unsigned max_clients);

// How much of a working set is still cached after a long scan.
void add_scan_survival(Suite& suite, std::vector<unsigned> sizes, unsigned max_clients);

}  // namespace bufmap::bench::pool
