#include "coherence/model.hpp"

#include "coherence/caches.hpp"
#include "harness/random.hpp"
#include "observer/observer.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace bufmap::bench::coherence {
namespace {

std::string name_of(const Line& line, const std::vector<Region>& regions) {
  std::string name = "unnamed memory";
  for (const Region& region : regions) {
    const std::uintptr_t offset = line.address - reinterpret_cast<std::uintptr_t>(region.start);
    if (offset < region.bytes) {
      name = region.name + (region.stride != 0 ? " " + std::to_string(offset / region.stride) : "");
      break;
    }
  }
  if (line.file != nullptr) {
    const std::string path = line.file;
    name += " at " + path.substr(path.rfind('/') + 1) + ":" + std::to_string(line.file_line);
  }
  return name;
}

// The far side of the seam: accesses go to the caches, and waits to the scheduler.
class Model : public detail::Observer {
 public:
  Model(const Machine& machine, const Settings& settings)
      : costs_(machine.costs),
        line_bytes_(machine.line_bytes),
        settings_(settings),
        scheduler_(machine),
        caches_(machine, scheduler_),
        written_(machine.clients.size()) {
    for (unsigned client = 0; client < machine.clients.size(); ++client) {
      randoms_.emplace_back(~client);
    }
  }

  // False if a result was wrong.
  bool run(const std::vector<Operation>& operations) {
    const detail::Observing observing(this);
    bool right = true;
    scheduler_.run([&] {
      const unsigned self = scheduler_.self();
      while (right && phase_ != Phase::done) {
        compute(settings_.other_work);
        if (!operations[self]()) {
          right = false;
        }
        scheduler_.yield();
        end_operation();
      }
    });
    return right;
  }

  // It takes from half to one and a half times the mean, so that clients do not march in step.
  void compute(Time mean) {
    scheduler_.work(mean * (0.5 + randoms_[scheduler_.self()].below(1024) / 1024.0));
  }

  Outcome outcome(const std::vector<Region>& regions) const {
    const auto each = [&](std::uint64_t count) {
      return static_cast<double>(count) / static_cast<double>(operations_);
    };
    const auto transfers = [](const Line* line) { return line->within_node + line->across_nodes; };
    std::uint64_t within_node = 0, across_nodes = 0;
    std::vector<const Line*> moved;
    for (const Line& line : caches_.lines()) {
      within_node += line.within_node;
      across_nodes += line.across_nodes;
      if (transfers(&line) != 0) {
        moved.push_back(&line);
      }
    }
    std::stable_sort(moved.begin(), moved.end(),
                     [&](const Line* a, const Line* b) { return transfers(a) > transfers(b); });
    moved.resize(std::min<std::size_t>(moved.size(), 3));

    Outcome outcome{.operations = operations_,
                    .rate = static_cast<double>(operations_) / (closed_ - opened_) * 1e9,
                    .lines_written = each(lines_written_),
                    .within_node = each(within_node),
                    .across_nodes = each(across_nodes),
                    .sleeps = each(sleeps_)};
    for (const Line* line : moved) {
      outcome.hottest.push_back({name_of(*line, regions), each(transfers(line))});
    }
    return outcome;
  }

  void before(Step step, const Access& access) override {
    Line& line = count_access(reinterpret_cast<std::uintptr_t>(access.address));
    if (step == Step::load) {
      caches_.read(line);
      return;
    }
    write(line, step == Step::modify || access.order == std::memory_order_seq_cst);
    line.file = access.site.file;
    line.file_line = access.site.line;
  }
  void note_read(const void* address, std::size_t size) override {
    for_each_line(address, size, [&](Line& line) { caches_.read(line); });
  }
  void note_write(const void* address, std::size_t size) override {
    for_each_line(address, size, [&](Line& line) { write(line, false); });
  }
  void fence(std::memory_order order, detail::Site /*site*/) override {
    scheduler_.work(order == std::memory_order_seq_cst ? costs_.locked : 0);
  }

  void pause() override { scheduler_.wait(costs_.pause); }
  void yield() override {
    scheduler_.work(costs_.system_call);
    scheduler_.yield();
  }
  detail::Instant now() override {
    scheduler_.wait(costs_.pause);
    return detail::Instant(static_cast<std::int64_t>(scheduler_.now()));
  }

  bool futex_wait(const void* address, std::uint32_t expected, detail::Instant deadline,
                  std::uint32_t mask) override {
    scheduler_.work(costs_.system_call);
    note_read(address, sizeof expected);
    if (std::memcmp(address, &expected, sizeof expected) != 0) {
      return true;
    }
    const unsigned self = scheduler_.self();
    sleeps_ += caches_.counting ? 1 : 0;
    sleepers_.push_back({self, address, mask});
    scheduler_.leave_cpu();
    scheduler_.park(deadline == detail::kNever ? Scheduler::kForever
                                               : static_cast<Time>(deadline.count()));
    const bool woken =
        std::erase_if(sleepers_, [&](Sleeper one) { return one.client == self; }) == 0;
    scheduler_.take_cpu(true);  // Linux too favours a task that has slept.
    return woken;
  }

  int futex_wake(const void* address, int count, std::uint32_t mask) override {
    scheduler_.work(costs_.system_call);
    scheduler_.catch_up();
    int woken = 0;
    std::erase_if(sleepers_, [&](const Sleeper& sleeper) {
      if (woken == count || sleeper.address != address || (sleeper.mask & mask) == 0) {
        return false;
      }
      ++woken;
      scheduler_.work(costs_.system_call);
      scheduler_.resume(sleeper.client, scheduler_.now() + costs_.wake_up);
      return true;
    });
    return woken;
  }

 private:
  enum class Phase { warming, counting, done };

  struct Sleeper {
    unsigned client;
    const void* address;
    std::uint32_t mask;
  };

  Line& count_access(std::uintptr_t address) {
    ++accesses_;
    return caches_.line(address);
  }

  template <class Visit>
  void for_each_line(const void* address, std::size_t size, Visit visit) {
    const auto start = reinterpret_cast<std::uintptr_t>(address);
    for (std::uintptr_t at = start & ~(line_bytes_ - 1); at < start + size; at += line_bytes_) {
      visit(count_access(at));
    }
  }

  void write(Line& line, bool locked) {
    caches_.write(line, locked);
    std::vector<const Line*>& written = written_[scheduler_.self()];
    if (std::find(written.begin(), written.end(), &line) == written.end()) {
      written.push_back(&line);
    }
  }

  bool is_phase_over() const {
    if (settings_.operations == 0) {
      return accesses_ >= settings_.accesses;
    }
    return ended_ >= settings_.operations / (phase_ == Phase::warming ? 2 : 1);
  }

  void end_operation() {
    std::vector<const Line*>& written = written_[scheduler_.self()];
    if (phase_ == Phase::counting) {
      ++operations_;
      lines_written_ += written.size();
    }
    written.clear();
    ++ended_;
    if (phase_ != Phase::done && is_phase_over()) {
      accesses_ = ended_ = 0;
      caches_.counting = phase_ == Phase::warming;
      (caches_.counting ? opened_ : closed_) = scheduler_.now();
      phase_ = caches_.counting ? Phase::counting : Phase::done;
    }
  }

  Costs costs_;
  std::size_t line_bytes_;
  Settings settings_;
  Scheduler scheduler_;
  Caches caches_;
  std::vector<std::vector<const Line*>> written_;  // By each client's current operation.
  std::vector<Sleeper> sleepers_;                  // Oldest first.
  std::vector<Random> randoms_;

  Phase phase_ = Phase::warming;
  std::uint64_t accesses_ = 0, ended_ = 0;  // In this phase.
  std::uint64_t operations_ = 0, lines_written_ = 0, sleeps_ = 0;
  Time opened_ = 0, closed_ = 0;
};

Model* running_model = nullptr;

}  // namespace

void compute(Time mean) {
  if (running_model != nullptr) {
    running_model->compute(mean);
  }
}

std::string describe(const std::string& experiment, const std::string& contender, unsigned clients,
                     const Outcome& outcome) {
  std::ostringstream text;
  text.precision(3);
  text << experiment << ": " << contender << " at " << clients
       << " clients, modelled: an operation writes " << outcome.lines_written
       << " lines and transfers " << outcome.within_node << " within and " << outcome.across_nodes
       << " across nodes";
  const char* separator = "; hottest: ";
  for (const HotLine& line : outcome.hottest) {
    text << std::exchange(separator, ", ") << line.name << " (" << line.transfers << ")";
  }
  return text.str();
}

Outcome simulate(const Machine& machine, Workload& workload, const Settings& settings) {
  std::vector<Operation> operations;
  for (unsigned client = 0; client < machine.clients.size(); ++client) {
    operations.push_back(workload.client(client));
  }
  Model model(machine, settings);
  running_model = &model;
  const bool right = model.run(operations);
  running_model = nullptr;
  if (!right) {
    throw std::runtime_error("an operation gave a wrong result");
  }
  return model.outcome(workload.regions());
}

}  // namespace bufmap::bench::coherence
