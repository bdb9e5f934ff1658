#include "harness/machine.hpp"

#include "harness/defaults.hpp"
#include "harness/memory.hpp"
#include "memory/cgroup.hpp"
#include "os/procfs.hpp"

#include <bufmap/numa.hpp>

#include <benchmark/benchmark.h>
#include <numa.h>
#include <numaif.h>
#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace bufmap::bench {
namespace {

using CpuMask = std::array<cpu_set_t, 8>;  // Linux supports 8,192 CPUs; one set holds 1,024.

// The rest of the first line that starts with `key`, past any colon. Empty if there is none.
std::string read_field(const char* path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) {
      return line.substr(std::min(line.size(), line.find_first_not_of(" \t:", key.size())));
    }
  }
  return "";
}

std::size_t meminfo(const char* key) {
  return detail::procfs::number("/proc/meminfo", key).value_or(0) * 1024;
}

std::string processor_name() {
  for (const char* key : {"model name", "cpu\t", "CPU part"}) {  // x86, POWER, Arm
    if (std::string name = read_field("/proc/cpuinfo", key); !name.empty()) {
      return name;
    }
  }
  return "unknown";
}

std::string cache_sizes() {
  std::string text;
  for (const auto& cache : benchmark::CPUInfo::Get().caches) {
    if (cache.type != "Instruction") {
      text += (text.empty() ? "L" : ", L") + std::to_string(cache.level) + " " +
              std::to_string(cache.size / 1024) + " KiB";
    }
  }
  return text;
}

}  // namespace

const std::vector<unsigned>& allowed_cpus() {
  static const std::vector<unsigned> cpus = [] {
    const numa::Topology machine = require(numa::Topology::discover(), "this machine's topology");
    const numa::Plan plan =
        require(numa::Plan::create(machine, numa::ClientPolicy::cores, machine), "placing");
    std::vector<unsigned> order(machine.cpus().size());
    for (std::size_t client = 0; client < order.size(); ++client) {
      order[client] = plan.actual(client).id;
    }
    return order;
  }();
  return cpus;
}

std::size_t usable_cpus() {
  static const std::size_t count = std::min(allowed_cpus().size(), detail::cgroup::cpu_quota());
  return count;
}

bool run_on(const std::vector<unsigned>& cpus) {
  CpuMask mask{};
  for (const unsigned cpu : cpus) {
    CPU_SET_S(cpu, sizeof mask, mask.data());
  }
  return sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

bool interleave_allocations() {
  const bitmask& nodes = *numa_all_nodes_ptr;
  int policy = MPOL_DEFAULT;
  return get_mempolicy(&policy, nullptr, 0, nullptr, 0) == 0 && policy == MPOL_DEFAULT &&
         numa_bitmask_weight(&nodes) > 1 &&
         set_mempolicy(MPOL_INTERLEAVE, nodes.maskp, nodes.size + 1) == 0;  // It reads a bit fewer.
}

std::size_t available_memory() {
  return std::min(meminfo("MemAvailable:"), detail::cgroup::memory_room(0));
}

std::vector<std::pair<std::string, std::string>> describe_machine() {
  utsname system{};
  uname(&system);
  const bool guest = read_field("/proc/cpuinfo", "flags").find(" hypervisor") != std::string::npos;
#ifdef __clang__
  std::string compiler = __VERSION__;
#else
  std::string compiler = "GCC " __VERSION__;
#endif
#ifndef __OPTIMIZE__
  compiler += ", NOT OPTIMISED";
#endif
  return {
      {"processor", processor_name() + (guest ? " (virtual machine)" : "")},
      {"cpus", std::to_string(allowed_cpus().size()) + " allowed of " +
                   std::to_string(sysconf(_SC_NPROCESSORS_ONLN))},
      {"usable cpus", std::to_string(usable_cpus())},
      {"class", is_large(usable_cpus()) ? "large" : "small"},
      {"numa node ids", read_field("/sys/devices/system/node/online")},
      {"caches", cache_sizes()},
      {"memory", std::to_string(meminfo("MemTotal:") >> 20) + " MiB"},
      {"page size", std::to_string(sysconf(_SC_PAGESIZE) / 1024) + " KiB"},
      {"transparent huge pages", read_field("/sys/kernel/mm/transparent_hugepage/enabled")},
      {"kernel", std::string(system.sysname) + " " + system.release + " " + system.machine},
      {"compiler", compiler},
      {"bufmap", BUFMAP_BENCH_VERSION},
  };
}

std::string data_directory(const std::string& suite) {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  return program.parent_path().parent_path() / "data" / suite;
}

}  // namespace bufmap::bench
