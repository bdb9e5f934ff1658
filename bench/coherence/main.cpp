// The coherence suite: modelled counts and curves for large machines. See docs/coherence.md.
#include "coherence/checks.hpp"
#include "coherence/model.hpp"
#include "harness/suite.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>
#include <stdexcept>

namespace bufmap::bench::coherence {
namespace {

const std::map<std::string, numa::ClientPolicy>& policies() {
  static const std::map<std::string, numa::ClientPolicy> all{
      {"compact", numa::ClientPolicy::compact},
      {"cores", numa::ClientPolicy::cores},
      {"scatter", numa::ClientPolicy::scatter}};
  return all;
}

void report(Round& round, const Outcome& outcome) {
  round.set_rate(outcome.rate);
  round.set("lines_written", outcome.lines_written);
  round.set("transfers_within_node", outcome.within_node);
  round.set("transfers_across_nodes", outcome.across_nodes);
  round.set("hottest_line_transfers", outcome.hottest.empty() ? 0 : outcome.hottest[0].transfers);
  round.set("sleeps", outcome.sleeps);
}

void add_curves(Suite& suite, const std::string& name, const Load& load,
                const std::vector<Machine>& machines, const Settings& settings) {
  const Experiment experiment{
      .name = name + "_" + load.name,
      .description = "Modelled on " + name + ", not measured. " + load.description,
      .plotted = {"lines_written", "transfers_within_node", "transfers_across_nodes"}};
  for (const Machine& machine : machines) {
    const auto clients = static_cast<unsigned>(machine.clients.size());
    const bool last = &machine == &machines.back();
    for (const Contender& contender : load.contenders) {
      const auto model = [=, &suite, &contender](Round& round) {
        const Outcome outcome = simulate(machine, *contender.make(clients), settings);
        report(round, outcome);
        if (last) {
          suite.note(describe(experiment.name, contender.name, clients, outcome));
        }
      };
      suite.add(experiment, {contender.name, contender.role, clients, {}, Source::modelled, model});
    }
  }
}

void coherence_suite(Suite& suite) {
  std::vector<std::string> known, checks{"here"};
  const std::vector<Load> usual = all_loads();
  for (const Load& load : usual) {
    known.push_back(load.name);
  }
  std::vector<std::string> loads = known;
  std::vector<std::string> layouts(numa::layout_names().begin(), numa::layout_names().end());
  std::string policy = "scatter";
  unsigned entries = kUsualEntries;
  std::uint64_t accesses = 0;
  Time within_node = 0, across_nodes = 0, other_work = 0;

  Options& options = suite.options();
  options.texts("--loads", loads, "What the clients do", known);
  options.texts("--layouts", layouts, "Shipped layouts, hwloc XML files or synthetic strings");
  options.number("--entries", entries, "Of the table, in the modelled loads on it", 4096, 1 << 22);
  options.text("--placement", policy, "The order in which clients take CPUs",
               {"compact", "cores", "scatter"});
  options.number("--within-node", within_node, "A transfer's nanoseconds in a node", 1, 1e5);
  options.number("--across-nodes", across_nodes, "A transfer's nanoseconds between nodes", 1, 1e5);
  options.number("--other-work", other_work, "Nanoseconds between operations", 0, 1e9);
  options.number("--accesses", accesses, "Accesses counted for a point, after as many more",
                 1 << 16, 1 << 30);
  options.texts("--checks", checks, "Compare the model with runs here", {"here", "none"});
  suite.parse();
  if (suite.processes()) {
    throw std::invalid_argument("--processes: modelled clients are neither threads nor processes");
  }
  if (suite.quick() && !options.given("--layouts")) {
    layouts.resize(1);
  }
  if (suite.quick() && !options.given("--checks")) {
    checks.clear();
  }
  const std::vector<Load> modelled = all_loads(entries);
  const auto has = [](const std::vector<std::string>& names, const std::string& name) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };

  for (const std::string& layout : layouts) {
    std::vector<Machine> machines;
    for (const unsigned clients : suite.clients()) {
      if (clients > kMostClients) {
        throw std::invalid_argument("--clients: the model has at most 256");
      }
      Costs& costs =
          machines.emplace_back(Machine::of(layout, policies().at(policy), clients)).costs;
      costs.within_node = within_node != 0 ? within_node : costs.within_node;
      costs.across_nodes = across_nodes != 0 ? across_nodes : costs.across_nodes;
    }
    // An experiment's name becomes a file's.
    std::string name = layout.substr(layout.rfind('/') + 1, 40);
    std::replace_if(
        name.begin(), name.end(), [](unsigned char c) { return !std::isalnum(c); }, '-');
    std::ostringstream assumed;
    assumed << "modelled " << name << ": " << machines[0].line_bytes << "-byte lines, "
            << machines[0].costs.within_node << " ns within a node, "
            << machines[0].costs.across_nodes << " ns across nodes, policy " << policy;
    suite.note(assumed.str());
    for (const Load& load : modelled) {
      if (has(loads, load.name)) {
        add_curves(suite, name, load, machines,
                   {accesses != 0 ? accesses : load.accesses, other_work});
      }
    }
  }
  for (const Load& load : usual) {
    if (has(checks, "here") && has(loads, load.name)) {
      add_host_check(suite, load);
    }
  }
  suite.run();
}

}  // namespace
}  // namespace bufmap::bench::coherence

int main(int argc, char** argv) {
  return bufmap::bench::run_suite(
      argc, argv, "coherence",
      "Models the cache traffic of the real code on large machines. Its curves are not measured.",
      bufmap::bench::coherence::coherence_suite);
}
