// The far side of the seam, for programs that link bufmap_observed.
#pragma once

#include <bufmap/detail/os/seam.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace bufmap::detail {

// Receives every step that the library takes on the thread that installed it. Each default does
// what the library would, so a subclass overrides only what it watches or replaces.
class Observer {
 public:
  using Access = observed::Access;
  using Modify = observed::Modify;
  enum class Step { load, store, modify };

  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  // Called by the defaults ahead of each atomic access: the place to count, pause or die.
  virtual void before(Step /*step*/, const Access& /*access*/) {}

  virtual std::uint64_t load(const Access& access);
  virtual void store(const Access& access, std::uint64_t value);
  virtual std::uint64_t modify(const Access& access, Modify how, std::uint64_t operand);
  virtual bool compare_exchange(const Access& access, std::uint64_t& expected,
                                std::uint64_t desired, std::memory_order failure);
  virtual void fence(std::memory_order order, Site site);

  virtual void pause() { native::pause(); }
  virtual void yield() { native::yield(); }
  virtual Instant now() { return native::now(); }
  virtual bool futex_wait(const void* address, std::uint32_t expected, Instant deadline,
                          std::uint32_t mask) {
    return native::futex_wait(address, expected, deadline, mask);
  }
  virtual int futex_wake(const void* address, int count, std::uint32_t mask) {
    return native::futex_wake(address, count, mask);
  }
  virtual ProcessId current_process(const void* shared) { return native::current_process(shared); }
  virtual bool is_dead(ProcessId process, const void* shared) {
    return native::is_dead(process, shared);
  }
  virtual void note_read(const void* /*address*/, std::size_t /*size*/) {}
  virtual void note_write(const void* /*address*/, std::size_t /*size*/) {}
};

// Installs an observer on this thread for a scope. Null means the defaults.
class Observing {
 public:
  explicit Observing(Observer* observer);
  Observing(const Observing&) = delete;
  Observing& operator=(const Observing&) = delete;
  ~Observing();

 private:
  Observer* previous_;
};

}  // namespace bufmap::detail
