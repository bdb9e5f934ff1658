// The machine that a benchmark runs on.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace bufmap::bench {

// The CPUs that the process could use when it first asked, with one of each core first.
const std::vector<unsigned>& allowed_cpus();

// How many of them it can keep busy, within its control group's quota.
std::size_t usable_cpus();

// Confines the calling thread to `cpus`. False if the system refuses.
bool run_on(const std::vector<unsigned>& cpus);

// Spreads what this thread and its future clients allocate over the allowed NUMA nodes. False if
// there is one node, the system refuses, or the process was started with a policy, which it keeps.
bool interleave_allocations();

// What can be used without swapping, within the control group's limit.
std::size_t available_memory();

// Names and values for people to read: processor, caches, memory, kernel, compiler.
std::vector<std::pair<std::string, std::string>> describe_machine();

// The installed directory of a suite's DATA files.
std::string data_directory(const std::string& suite);

}  // namespace bufmap::bench
