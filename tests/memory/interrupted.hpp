// A real process that is killed or frozen just before one of the library's atomic steps.
#pragma once

#include "support/clients.hpp"
#include "support/stepper.hpp"

namespace bufmap::test {

class Interrupted {
 public:
  // `signal` is SIGKILL or SIGSTOP. Returns once the process has had it, or has finished `body`.
  Interrupted(int signal, unsigned step, const std::function<void()>& body)
      : child_([&] {
          Stepper stepper;
          stepper.before_access = [&](Step, const Access&) {
            if (stepper.accesses() - 1 == step) {
              kill(getpid(), signal);
            }
          };
          body();
        }) {
    waitid(P_PID, static_cast<id_t>(child_.pid()), &end_, WSTOPPED | WEXITED | WNOWAIT);
    EXPECT_EQ(end_.si_status, reached() ? signal : 0);
  }

  // False once `step` is past the body's last.
  bool reached() const { return end_.si_code != CLD_EXITED; }

  // Lets a frozen process run to its end.
  [[nodiscard]] bool finishes() {
    child_.resume();
    return child_.succeeded();
  }

 private:
  Child child_;
  siginfo_t end_{};
};

}  // namespace bufmap::test
