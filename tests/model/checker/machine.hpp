// The modelled computer: threads, memory, futexes, time and processes. One exists at a time.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/checker.hpp"
#include "model/checker/choices.hpp"
#include "model/checker/trace.hpp"
#include "observer/observer.hpp"

namespace bufmap::test::model {

class Machine : public detail::Observer {
 public:
  static std::unique_ptr<Machine> create(Choices& choices, bool timeouts);

  // Runs one execution. Returns why it failed, or nothing. After a failure the machine is spent.
  virtual std::string execute(const Body& scenario) = 0;

  virtual const std::string& failure() const = 0;
  virtual const std::vector<Event>& events() const = 0;
};

}  // namespace bufmap::test::model
