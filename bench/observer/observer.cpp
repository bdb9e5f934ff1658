#include "observer/observer.hpp"

#include <utility>

namespace bufmap::detail {
namespace {

constinit Observer defaults;
constinit thread_local Observer* installed = nullptr;

Observer& current() { return installed != nullptr ? *installed : defaults; }

// Calls `operation` with an atomic reference of the access's own width.
template <class Operation>
std::uint64_t on_word(const Observer::Access& access, Operation operation) {
  switch (access.size) {
    case 1:
      return operation(std::atomic_ref(*static_cast<std::uint8_t*>(access.address)));
    case 2:
      return operation(std::atomic_ref(*static_cast<std::uint16_t*>(access.address)));
    case 4:
      return operation(std::atomic_ref(*static_cast<std::uint32_t*>(access.address)));
    default:
      return operation(std::atomic_ref(*static_cast<std::uint64_t*>(access.address)));
  }
}

}  // namespace

std::uint64_t Observer::load(const Access& access) {
  before(Step::load, access);
  return on_word(access, [&](auto word) { return word.load(access.order); });
}

void Observer::store(const Access& access, std::uint64_t value) {
  before(Step::store, access);
  on_word(access, [&]<class T>(std::atomic_ref<T> word) {
    word.store(static_cast<T>(value), access.order);
    return value;
  });
}

std::uint64_t Observer::modify(const Access& access, Modify how, std::uint64_t operand) {
  before(Step::modify, access);
  return on_word(access, [&]<class T>(std::atomic_ref<T> word) {
    const auto value = static_cast<T>(operand);
    switch (how) {
      case Modify::add:
        return word.fetch_add(value, access.order);
      case Modify::bit_and:
        return word.fetch_and(value, access.order);
      case Modify::bit_or:
        return word.fetch_or(value, access.order);
      default:
        return word.exchange(value, access.order);
    }
  });
}

bool Observer::compare_exchange(const Access& access, std::uint64_t& expected,
                                std::uint64_t desired, std::memory_order failure) {
  before(Step::modify, access);
  const std::uint64_t found = on_word(access, [&]<class T>(std::atomic_ref<T> word) {
    auto seen = static_cast<T>(expected);
    word.compare_exchange_strong(seen, static_cast<T>(desired), access.order, failure);
    return seen;
  });
  return std::exchange(expected, found) == found;
}

void Observer::fence(std::memory_order order, Site /*site*/) { native::fence(order); }

Observing::Observing(Observer* observer) : previous_(std::exchange(installed, observer)) {}
Observing::~Observing() { installed = previous_; }

}  // namespace bufmap::detail

namespace bufmap::detail::observed {

std::uint64_t load(const Access& access) noexcept { return current().load(access); }
void store(const Access& access, std::uint64_t value) noexcept { current().store(access, value); }
std::uint64_t modify(const Access& access, Modify how, std::uint64_t operand) noexcept {
  return current().modify(access, how, operand);
}
bool compare_exchange(const Access& access, std::uint64_t& expected, std::uint64_t desired,
                      std::memory_order failure) noexcept {
  return current().compare_exchange(access, expected, desired, failure);
}
void fence(std::memory_order order, Site site) noexcept { current().fence(order, site); }
void pause() noexcept { current().pause(); }
void yield() noexcept { current().yield(); }
Instant now() noexcept { return current().now(); }
bool futex_wait(const void* address, std::uint32_t expected, Instant deadline,
                std::uint32_t mask) noexcept {
  return current().futex_wait(address, expected, deadline, mask);
}
int futex_wake(const void* address, int count, std::uint32_t mask) noexcept {
  return current().futex_wake(address, count, mask);
}
ProcessId current_process(const void* shared) noexcept { return current().current_process(shared); }
bool is_dead(ProcessId process, const void* shared) noexcept {
  return current().is_dead(process, shared);
}
void note_read(const void* address, std::size_t size) noexcept {
  current().note_read(address, size);
}
void note_write(const void* address, std::size_t size) noexcept {
  current().note_write(address, size);
}

}  // namespace bufmap::detail::observed
