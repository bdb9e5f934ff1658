// One recoverer of a pool is frozen at each of its steps in turn, while another runs.
#include <bufmap/pool.hpp>

#include <gtest/gtest.h>

#include "pool/instance.hpp"
#include "progress/process.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

TEST(PoolProgress, EveryRecovererLearnsOfADeathWithHolds) {
  for_each_step([](unsigned step) {
    Placed<BufferPool> pool({.buffers = 1, .max_clients = 2, .page_size = 512});
    const detail::SharedPool shared = *detail::SharedPool::open(pool.memory());
    std::optional<detail::ClientSlot> slot;
    Process::run_and_die([&] {
      slot = *claim_slot(shared);
      shared.records[slot->index()].will_hold();
    });
    const auto recover = [&] { EXPECT_EQ(pool->recover().status(), Status::client_died); };
    return Process::run(recover, {.frozen_at = step, .meanwhile = recover});
  });
}

}  // namespace
}  // namespace bufmap::test
