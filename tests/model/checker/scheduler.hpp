// The policy by which Relacy picks the next thread.
//
// Relacy's own searches cannot limit stale reads, and its random one tosses a fair coin at every
// step. This one leaves each decision to Choices.
#pragma once

#include <array>
#include <optional>

#include "model/checker/choices.hpp"
#include "model/checker/memory.hpp"
#include "model/checker/relacy.hpp"

namespace bufmap::test::model {

// Relacy builds the scheduler itself, and hands it these.
struct Parameters : rl::test_params {
  Choices* choices = nullptr;
  WeakMemory* memory = nullptr;
  unsigned threads = 0;
};

class Scheduler : public rl::scheduler<Scheduler, rl::scheduler_thread_info, kFibers> {
 public:
  struct task_t {};

  Scheduler(rl::test_params& parameters, shared_context_t& shared, rl::thread_id_t dynamic)
      : scheduler(parameters, shared, dynamic), given_(static_cast<Parameters&>(parameters)) {}

  rl::thread_id_t iteration_begin_impl() {
    stubborn_ = {};
    timed_out_ = {};
    rl::unpark_reason reason{};
    return schedule_impl(reason, 0);
  }

  rl::thread_id_t schedule_impl(rl::unpark_reason& reason, unsigned paused) {
    const bool running = thread_ != nullptr && thread_->state_ == rl::thread_state_running;
    const rl::thread_id_t next = !running      ? after_stop(reason)
                                 : paused != 0 ? after_pause(reason)
                                               : before_step(reason);
    if (!running || next != thread_->index_) {
      pauses_ = 0;
    }
    return next;
  }

  // Relacy asks only whether a load takes an older value.
  unsigned rand_impl(unsigned /*limit*/, rl::sched_type /*type*/) {
    return given_.memory->may_read_older() ? choose(Choice::stale_read, 2) : 0;
  }

  static bool iteration_end_impl() { return true; }
  static rl::iteration_t iteration_count_impl() { return 1; }
  static void on_thread_block(rl::thread_id_t /*thread*/, bool /*paused*/) {}

 private:
  static constexpr unsigned kPatience = 256;

  unsigned choose(Choice kind, rl::thread_id_t count) const {
    return given_.choices->choose(kind, static_cast<unsigned>(count),
                                  thread_ == nullptr ? 0 : static_cast<unsigned>(thread_->index_));
  }

  // The runnable thread that is `distance` places after the current one, in a circle.
  rl::thread_id_t runnable_after(unsigned distance) const {
    rl::thread_id_t thread = thread_->index_;
    while (distance > 0) {
      thread = (thread + 1) % kFibers;
      distance -= threads_[thread].state_ == rl::thread_state_running ? 1 : 0;
    }
    return thread;
  }

  // Ends a sleep that nobody woke. Timed sleepers are numbered first.
  rl::thread_id_t interrupt(unsigned sleeper, rl::unpark_reason& reason) {
    const auto timed = static_cast<unsigned>(timed_thread_count_);
    const rl::thread_id_t thread =
        (sleeper < timed ? timed_threads_[sleeper] : spurious_threads_[sleeper - timed])->index_;
    reason = sleeper < timed ? rl::unpark_reason_timeout : rl::unpark_reason_spurious;
    unpark_thread(thread);
    return thread;
  }

  rl::thread_id_t before_step(rl::unpark_reason& reason) {
    if (const unsigned distance = choose(Choice::preemption, running_threads_count)) {
      return runnable_after(distance);
    }
    const unsigned mishap =
        choose(Choice::mishap, 1 + timed_thread_count_ + spurious_thread_count_);
    return mishap == 0 ? thread_->index_ : interrupt(mishap - 1, reason);
  }

  // A spinner hands over at once, or is stubborn: only then can it use up its spins and go to sleep
  // while the thread it waits for stands still. Handing over goes in a circle, so it is fair.
  rl::thread_id_t after_pause(rl::unpark_reason& reason) {
    const bool tired = ++pauses_ >= kPatience;
    if (running_threads_count == 1) {
      return tired && timed_thread_count_ > 0 ? interrupt(0, reason) : thread_->index_;
    }
    std::optional<bool>& stubborn = stubborn_[static_cast<unsigned>(thread_->index_)];
    stubborn = !tired && (stubborn ? *stubborn : choose(Choice::free, 2) == 1);
    return *stubborn ? thread_->index_ : runnable_after(1);
  }

  rl::thread_id_t after_stop(rl::unpark_reason& reason) {
    for (const rl::thread_id_t thread : running_threads) {
      if (static_cast<unsigned>(thread) >= given_.threads) {
        return thread;  // A fiber with no body ends at once.
      }
    }
    return running_threads_count > 0 ? running_threads[choose(Choice::free, running_threads_count)]
                                     : interrupt(next_time_out(), reason);
  }

  // While all sleep, time passes for all. So no sleeper times out twice before another has once.
  unsigned next_time_out() {
    std::array<unsigned, kFibers> due{};
    rl::thread_id_t count = 0;
    for (unsigned sleeper = 0; sleeper < static_cast<unsigned>(timed_thread_count_); ++sleeper) {
      if (!timed_out_[static_cast<unsigned>(timed_threads_[sleeper]->index_)]) {
        due[static_cast<unsigned>(count++)] = sleeper;
      }
    }
    if (count == 0) {
      timed_out_ = {};
    }
    const unsigned sleeper =
        count != 0 ? due[choose(Choice::free, count)] : choose(Choice::free, timed_thread_count_);
    timed_out_[static_cast<unsigned>(timed_threads_[sleeper]->index_)] = true;
    return sleeper;
  }

  const Parameters& given_;
  std::array<std::optional<bool>, kMaxThreads> stubborn_;
  std::array<bool, kFibers> timed_out_{};
  unsigned pauses_ = 0;  // Since the last switch.
};

}  // namespace bufmap::test::model
