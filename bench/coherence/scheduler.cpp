#include "coherence/scheduler.hpp"

#include <bufmap/detail/os/fatal.hpp>

#include <utility>

namespace bufmap::bench::coherence {

using boost::context::fiber;

Scheduler::Scheduler(const Machine& machine) : cpus_(machine.clients.size()) {
  for (unsigned client = 0; client < machine.clients.size(); ++client) {
    clients_.push_back({machine.clients[client].cpu, machine.slowdown(client)});
  }
}

void Scheduler::run(const std::function<void()>& body) {
  std::size_t finished = 0;
  for (unsigned client = 0; client < clients_.size(); ++client) {
    clients_[client].fiber = fiber([&](fiber&& dispatcher) {
      dispatcher_ = std::move(dispatcher);
      take_cpu(false);
      body();
      leave_cpu();
      ++finished;
      return std::move(dispatcher_);
    });
    resume(client, 0);
  }
  while (!events_.empty()) {
    const Event event = events_.top();
    events_.pop();
    if (Client& client = clients_[event.client]; event.parks == client.parks) {
      ++client.parks;
      self_ = event.client;
      wait_until(event.time);
      client.fiber = std::move(client.fiber).resume();
    }
  }
  if (finished != clients_.size()) {
    detail::fatal("the modelled clients deadlocked");  // Their stacks cannot be unwound.
  }
}

void Scheduler::park(Time deadline) {
  if (deadline != kForever) {
    resume(self_, deadline);
  }
  dispatcher_ = std::move(dispatcher_).resume();
}

void Scheduler::resume(unsigned client, Time time) {
  events_.push({time, client, clients_[client].parks});
}

void Scheduler::yield() {
  catch_up();
  leave_cpu();
  take_cpu(false);
}

void Scheduler::take_cpu(bool ahead) {
  Cpu& cpu = cpus_[clients_[self_].cpu];
  if (std::exchange(cpu.busy, true)) {
    cpu.waiting.insert(ahead ? cpu.waiting.begin() : cpu.waiting.end(), self_);
    park();
  }
}

void Scheduler::leave_cpu() {
  Cpu& cpu = cpus_[clients_[self_].cpu];
  cpu.busy = !cpu.waiting.empty();
  if (cpu.busy) {
    resume(cpu.waiting.front(), now());
    cpu.waiting.pop_front();
  }
}

}  // namespace bufmap::bench::coherence
