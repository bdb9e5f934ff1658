#include <bufmap/detail/os/origin.hpp>
#include <bufmap/status.hpp>

#include <pthread.h>
#include <sys/mman.h>

namespace bufmap::detail {
namespace {

// The page is never unmapped: handles may outlive the copy of the library that made them.
constinit std::atomic<ProcessState*> state_page{nullptr};
constinit std::atomic<std::uint64_t> last_generation{0};

void wipe_state() {
  state_page.load()->generation.store(0);
  state_page.load()->id.store(ProcessId::none);
}

[[gnu::cold]] ProcessState& start_generation() {
  if (state_page.load() == nullptr) {
    void* page = mmap(nullptr, sizeof(ProcessState), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
      fatal(message(Status::out_of_memory));
    }
    madvise(page, sizeof(ProcessState), MADV_WIPEONFORK);
    if (ProcessState* none = nullptr;
        state_page.compare_exchange_strong(none, static_cast<ProcessState*>(page))) {
      pthread_atfork(nullptr, nullptr, wipe_state);  // qemu-user ignores the advice.
    } else {
      munmap(page, sizeof(ProcessState));
    }
  }
  ProcessState& state = *state_page.load();
  std::uint64_t wiped = 0;
  state.generation.compare_exchange_strong(wiped, last_generation += ProcessState::kGenerationStep);
  return state;
}

// Maps the page while memory cannot yet be short, and before any thread can fork.
[[gnu::constructor]] void start_first_generation() { start_generation(); }

}  // namespace

ProcessState& process_state() noexcept {
  ProcessState* state = state_page.load(std::memory_order_acquire);  // Pairs with the swap above.
  const bool started = state != nullptr && state->generation.load(std::memory_order_relaxed) != 0;
  return started ? *state : start_generation();
}

}  // namespace bufmap::detail
