#include "coherence/machine.hpp"

#include "harness/memory.hpp"

#include <cmath>
#include <map>
#include <set>
#include <stdexcept>

namespace bufmap::bench::coherence {
namespace {

// A layout that is not shipped gets the two-socket Xeon's figures.
Costs costs_of(const std::string& layout) {
  if (layout == "power8") {
    return {.within_node = 173, .across_nodes = 443, .locked = 20};
  }
  if (layout == "xeon-60") {
    return {.within_node = 44, .across_nodes = 118};
  }
  return {};
}

}  // namespace

Machine Machine::of(const std::string& layout, numa::ClientPolicy policy, unsigned clients) {
  const Result<numa::Topology> topology = numa::Topology::from_layout(layout.c_str());
  if (!topology) {
    throw std::invalid_argument("layout '" + layout + "': " + message(topology.status()));
  }
  const numa::Plan plan = require(numa::Plan::create(*topology, policy, *topology), "placing");

  Machine machine{{}, topology->shape().line_bytes, costs_of(layout)};
  std::map<unsigned, unsigned> cpus, cores;
  const auto number = [](std::map<unsigned, unsigned>& seen, unsigned id) {
    return seen.emplace(id, static_cast<unsigned>(seen.size())).first->second;
  };
  for (unsigned client = 0; client < clients; ++client) {
    const numa::Cpu& cpu = plan.planned(client);
    machine.clients.push_back({number(cpus, cpu.id), number(cores, cpu.core), cpu.node});
  }
  return machine;
}

// A core's throughput is taken to be the cube root of its busy threads: 1.26 for two, 2 for eight.
double Machine::slowdown(unsigned client) const {
  std::set<unsigned> siblings;
  for (const Placement& placement : clients) {
    if (placement.core == clients[client].core) {
      siblings.insert(placement.cpu);
    }
  }
  const auto threads = static_cast<double>(siblings.size());
  return threads / std::cbrt(threads);
}

}  // namespace bufmap::bench::coherence
