// How far the model is from what has been measured.
#pragma once

#include "coherence/model.hpp"
#include "harness/suite.hpp"

namespace bufmap::bench::coherence {

// Measures `load` here at one and two clients, and models the same runs. It must outlive them.
void add_host_check(Suite& suite, const Load& load);

}  // namespace bufmap::bench::coherence
