// What the file storage adds to the system call that does its work.
#pragma once

#include <string>

#include "harness/suite.hpp"

namespace bufmap::bench {

// Adds a cached read beside pread(), and an extension beside an append, on files under `parent`.
void add_single_calls(Suite& suite, const std::string& parent);

}  // namespace bufmap::bench
