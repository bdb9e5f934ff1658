// Has callgrind count one call at a time. check.py reads the counts.
#pragma once

#include <bufmap/segment.hpp>
#include <bufmap/tag.hpp>

#include <valgrind/callgrind.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace bufmap::budgets {

inline constexpr std::size_t kMaxClients = 8;

// Callgrind's names for what it counts, with the calls over which each is averaged.
struct Event {
  const char* name;
  std::size_t calls;
};
inline constexpr Event kInstructions{"Ir", 4096}, kSystemCalls{"sysCount", 256};

// A call that fails is cheap, so every result is checked.
inline void expect(bool holds) {
  if (!holds) [[unlikely]] {
    std::abort();
  }
}
inline void succeed(int code) { expect(code == BUFMAP_OK); }
inline void succeed(Status status) { expect(status == Status::ok); }

// Counts `call(0)`, `call(1)` and so on, and the loop round them. The caller warms them up.
template <class Call>
[[gnu::noinline]] void count(const char* name, const char* api, Call call,
                             Event event = kInstructions) {
  char label[128];
  std::snprintf(label, sizeof label, "%s;%s;%s;%zu", event.name, name, api, event.calls);
  CALLGRIND_START_INSTRUMENTATION;
  CALLGRIND_ZERO_STATS;
  for (std::size_t i = 0; i < event.calls; ++i) {
    call(i);
    asm volatile("" ::: "memory");  // No part of an inline call may move out of the loop.
  }
  CALLGRIND_DUMP_STATS_AT(label);
  CALLGRIND_STOP_INSTRUMENTATION;
}

// The same, for a call that can warm itself up.
template <class Call>
void count_warm(const char* name, const char* api, Call call, Event event = kInstructions) {
  const auto warm_up = [ call, event ]() __attribute__((noinline)) {
    for (std::size_t i = 0; i < event.calls; ++i) {
      call(i);
    }
  };
  warm_up();
  count(name, api, call, event);
}

// A new structure in memory of its own, which either API can attach to.
template <Placeable T>
struct Placed {
  explicit Placed(const typename T::Config& config)
      : segment(*Segment::anonymous({*T::bytes(config)}, {.first_touch = true})),
        handle(*segment.place<T>("it", config)),
        memory(*segment.find("it")) {}

  Segment segment;
  T handle;
  Memory memory;
};

// The same numbers with every standard library.
class Random {
 public:
  std::size_t below(std::size_t limit) {
    state_ = state_ * 6364136223846793005U + 1;
    return (state_ >> 32) * limit >> 32;
  }

 private:
  std::uint64_t state_ = 1;
};

// Runs of blocks in eight relations.
inline Tag tag_of(std::size_t page) {
  return {1663, 5, static_cast<std::uint32_t>(16384 + page % 8), 0,
          static_cast<std::uint32_t>(page / 8)};
}

void count_table();
void count_sync();
void count_pool(const char* directory);
void count_transactions(const char* directory);

}  // namespace bufmap::budgets
