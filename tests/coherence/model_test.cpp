// The model, on programs whose traffic can be worked out by hand.
#include "coherence/model.hpp"

#include <bufmap/detail/os/atomic.hpp>

#include <gtest/gtest.h>

#include <array>
#include <stdexcept>

namespace bufmap::bench::coherence {
namespace {

using detail::relaxed;
using Words = std::array<detail::Atomic<std::uint32_t>, 64>;

// Each operation is one call of `step`, on two 128-byte lines of words.
class Scripted : public Workload {
 public:
  using Step = std::function<bool(Words& words, unsigned client)>;

  explicit Scripted(Step step) : step_(std::move(step)) {}

  Operation client(unsigned index) override {
    return [this, index] { return step_(words_, index); };
  }
  std::vector<Region> regions() const override { return {{"half", &words_, sizeof words_, 128}}; }

 private:
  alignas(128) Words words_{};
  Step step_;
};

Outcome run_script(const Machine& machine, const Scripted::Step& step, Time other_work = 0) {
  Scripted workload(step);
  return simulate(machine, workload, {.accesses = 20'000, .other_work = other_work});
}

Machine siblings() { return {{{0, 0, 0}, {1, 0, 0}}}; }
Machine neighbours() { return {{{0, 0, 0}, {1, 1, 0}}}; }
Machine strangers() { return {{{0, 0, 0}, {1, 1, 1}}}; }

// Two clients pass a turn back and forth, as the usual test of core-to-core latency does.
bool ping_pong(Words& words, unsigned client) {
  for (std::uint32_t turn = client;
       !words[32].compare_exchange(turn, 1 - client, relaxed, relaxed);) {
    turn = client;
    if (detail::os::now() > std::chrono::milliseconds(1)) {
      break;  // The other has finished.
    }
  }
  return true;
}

TEST(Model, AHandOverTakesOneTransferAndItsLatency) {
  Machine machine = neighbours();
  machine.costs.pause = 0;
  const Outcome within = run_script(machine, ping_pong);
  EXPECT_NEAR(within.within_node, 1, 0.01);
  EXPECT_EQ(within.across_nodes, 0);
  EXPECT_NEAR(1e9 / within.rate, machine.costs.within_node, 2 * machine.costs.locked);

  machine.clients = strangers().clients;
  const Outcome across = run_script(machine, ping_pong);
  EXPECT_EQ(across.within_node, 0);
  EXPECT_NEAR(across.across_nodes, 1, 0.01);
  EXPECT_NEAR(1e9 / across.rate, machine.costs.across_nodes, 2 * machine.costs.locked);
  ASSERT_EQ(across.hottest.size(), 1U);
  EXPECT_TRUE(across.hottest[0].name.starts_with("half 1 at model_test.cpp:"));
}

TEST(Model, FalseSharingDependsOnTheLineAndTheCore) {
  const auto own_word = [](Words& words, unsigned client) {
    words[std::size_t{client} * 16].fetch_add(1, relaxed);  // 64 bytes apart.
    return true;
  };
  const auto with_lines = [&](Machine machine, std::size_t bytes) {
    machine.line_bytes = bytes;
    return run_script(machine, own_word, 10'000);
  };
  EXPECT_EQ(with_lines(neighbours(), 64).transfers(), 0);
  EXPECT_EQ(with_lines(neighbours(), 64).lines_written, 1);
  EXPECT_GT(with_lines(neighbours(), 128).transfers(), 0.7);
  EXPECT_EQ(with_lines(siblings(), 128).transfers(), 0);
}

TEST(Model, AReaderFetchesAgainAfterEachWrite) {
  const Outcome outcome = run_script(
      strangers(),
      [](Words& words, unsigned client) {
        client == 0 ? words[0].store(1, relaxed) : void(words[0].load(relaxed));
        return true;
      },
      10'000);
  EXPECT_NEAR(outcome.lines_written, 0.5, 0.02);
  EXPECT_GT(outcome.across_nodes, 0.7);  // The writer invalidates, and the reader fetches.
  EXPECT_LE(outcome.across_nodes, 1);
}

TEST(Model, SiblingsShareACoreAndClientsShareACpu) {
  const auto rate = [](const Machine& machine) {
    const auto read = [](Words& words, unsigned) { return words[0].load(relaxed) == 0; };
    return run_script(machine, read, 1000).rate / 1e6;
  };
  EXPECT_NEAR(rate(neighbours()), 2, 0.02);
  EXPECT_NEAR(rate(siblings()), 1.26, 0.02);
  EXPECT_NEAR(rate({{{0, 0, 0}, {0, 0, 0}}}), 1, 0.02);
}

TEST(Model, ASleeperGivesUpItsCpuUntilItsDeadline) {
  const Outcome outcome = run_script({{{0, 0, 0}, {0, 0, 0}}}, [](Words& words, unsigned) {
    const detail::Instant deadline = detail::os::now() + std::chrono::milliseconds(1);
    return !detail::os::futex_wait(&words[0], 0, deadline, detail::kAnyWaiter);
  });
  EXPECT_NEAR(outcome.rate, 2000, 10);
  EXPECT_NEAR(outcome.sleeps, 1, 0.01);
}

TEST(Model, AClientKeepsItsCpuThroughoutAnOperation) {
  unsigned overlaps = 0;
  run_script(Machine{{{0, 0, 0}, {0, 0, 0}}}, [&](Words& words, unsigned client) {
    words[0].store(client, relaxed);
    compute(1000);
    overlaps += words[0].load(relaxed) != client ? 1U : 0U;
    return true;
  });
  EXPECT_EQ(overlaps, 0U);
}

TEST(Model, AWrongResultFailsTheRun) {
  const auto wrong_later = [](Words& words, unsigned) {
    return words[0].fetch_add(1, relaxed) != 99;
  };
  EXPECT_THROW(run_script(neighbours(), wrong_later), std::runtime_error);
}

TEST(Model, ARunWithSleepsAndWakesRepeatsExactly) {
  const Machine machine = Machine::of("xeon-5220", numa::ClientPolicy::scatter, 100);
  const Contender lock = find_contender("writers", "compact");
  const auto here = lock.make(100);
  const auto elsewhere = lock.make(100);
  const Outcome first = simulate(machine, *here, {50'000});
  const Outcome second = simulate(machine, *elsewhere, {50'000});
  EXPECT_GT(first.sleeps, 0);
  EXPECT_EQ(first.rate, second.rate);
  EXPECT_EQ(first.transfers(), second.transfers());
}

TEST(Model, NamesALayoutThatItCannotRead) {
  EXPECT_THROW(Machine::of("power99", numa::ClientPolicy::scatter, 1), std::invalid_argument);
}

}  // namespace
}  // namespace bufmap::bench::coherence
