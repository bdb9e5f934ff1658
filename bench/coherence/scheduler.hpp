// Clients as coroutines on one thread, each with a virtual clock. The earliest runs, and ties go
// to the lowest index, so a run is deterministic.
//
// Clients that share a CPU take turns at it, and change when one gives it up.
#pragma once

#include "coherence/machine.hpp"

#include <boost/context/fiber.hpp>

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <queue>
#include <vector>

namespace bufmap::bench::coherence {

class Scheduler {
 public:
  static constexpr Time kForever = std::numeric_limits<Time>::infinity();

  explicit Scheduler(const Machine& machine);

  // Runs `body`, which must not throw, as every client. Aborts if they deadlock.
  void run(const std::function<void()>& body);

  // The rest is for the running client.
  unsigned self() const { return self_; }
  Time now() const { return clients_[self_].clock; }

  void wait_until(Time time) { clients_[self_].clock = std::max(now(), time); }
  void wait(Time length) { clients_[self_].clock += length; }
  // As wait(), for instructions: SMT siblings stretch them.
  void work(Time length) { wait(length * clients_[self_].slowdown); }

  // Lets the others run until none is more than `slack` behind.
  void catch_up(Time slack = 0) {
    if (!events_.empty() && events_.top().time + slack < now()) {
      park(now());
    }
  }

  // Stalls, keeping the CPU, until resume() or `deadline`.
  void park(Time deadline = kForever);
  void resume(unsigned client, Time time);

  void leave_cpu();
  // Waits for the CPU, `ahead` of the other clients that do or behind them.
  void take_cpu(bool ahead);
  // Goes behind the clients that wait for this CPU.
  void yield();

 private:
  struct Client {
    unsigned cpu;
    double slowdown;
    Time clock = 0;
    std::uint64_t parks = 0;  // Tells an event for this park from one left by an earlier one.
    boost::context::fiber fiber{};
  };
  struct Cpu {
    bool busy = false;
    std::deque<unsigned> waiting;
  };
  struct Event {
    bool operator<(const Event& other) const {
      return time != other.time ? time > other.time : client > other.client;
    }
    Time time;
    unsigned client;
    std::uint64_t parks;
  };

  std::vector<Client> clients_;
  std::vector<Cpu> cpus_;
  std::priority_queue<Event> events_;
  boost::context::fiber dispatcher_;
  unsigned self_ = 0;
};

}  // namespace bufmap::bench::coherence
