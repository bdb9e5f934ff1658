// What the benchmarks choose by default, on machines that are only described.
#include "harness/defaults.hpp"

#include "tps/fit.hpp"

#include <gtest/gtest.h>

#include <stdexcept>

namespace bufmap::bench::tps {
namespace {

using Counts = std::vector<unsigned>;

constexpr std::size_t kGiB = std::size_t{1} << 30;

Preset power8_8gb() {
  return {"power8_8gb", "", {}, false, 5000, 8, 192, {1, 8, 16, 32, 64, 128, 256}, {}};
}

Host described(const char* layout, std::size_t cpus = SIZE_MAX, std::size_t memory = SIZE_MAX) {
  return Host::of(require(numa::Topology::from_layout(layout), layout), cpus, memory);
}

std::size_t bytes_of(const Fit& sizes) {
  return (Schema(sizes.scale).pages() + sizes.buffers) * kPageBytes;
}

constexpr const char* kPower8 = "pack:4 [numa(memory=128GiB)] core:6 pu:8";
constexpr const char* kXeon = "pack:4 [numa(memory=256GiB)] core:15 pu:2";
constexpr const char* kHuge = "pack:2 [numa(memory=768GiB)] core:128 pu:2";
constexpr const char* kLaptop = "pack:1 [numa(memory=16GiB)] core:6 pu:2";

TEST(Defaults, TheSweepAndTheDataFollowTheMachine) {
  struct Case {
    Host host;
    Counts clients;
    std::uint32_t scale;
    double window;
  };
  for (const auto& [host, clients, scale, window] : {
           Case{described(kPower8), {1, 8, 16, 32, 64, 128, 192, 256}, 5000, 1},
           Case{described(kXeon), {1, 8, 16, 32, 64, 120, 128, 256}, 3125, 1},
           Case{described(kHuge), {1, 8, 16, 32, 64, 128, 256, 512}, 5000, 1},
           Case{described(kLaptop), {1, 8, 12, 16, 32, 64, 128, 256}, 312, 0.2},
           Case{described(kHuge, 4, 8 * kGiB), {1, 4, 8, 16, 32, 64, 128, 256}, 104, 0.2},
       }) {
    SCOPED_TRACE(host.cpus);
    EXPECT_EQ(counts_up_to(power8_8gb().clients, host.cpus), clients);
    const Fit sizes = fit(power8_8gb(), {clients.back()}, host);
    EXPECT_EQ(sizes.scale, scale);
    EXPECT_EQ(sizes.window, window);
    EXPECT_LE(bytes_of(sizes), host.memory / 2);
  }
  EXPECT_EQ(counts_up_to({1, 2}, 2), (Counts{1, 2}));
  EXPECT_EQ(counts_up_to({6, 192}, 1920), (Counts{6, 192, 384, 768, 1536, 1920}));
}

TEST(Defaults, TheDataFillsHalfOfWhicheverMemoryIsLeast) {
  for (const Host& host : {described(kPower8, SIZE_MAX, 32 * kGiB),
                           described("pack:4 [numa(memory=8GiB)] core:6 pu:8")}) {
    const std::size_t bytes = bytes_of(fit(power8_8gb(), {256}, host));
    EXPECT_LE(bytes, 16 * kGiB);
    EXPECT_GT(bytes, 15 * kGiB);
  }
  // With 4 KiB pages, the page tables of 512 processes are as large as what they map.
  const Request processes{.most_clients = 512, .process_page_bytes = 4096};
  EXPECT_LE(bytes_of(fit(power8_8gb(), processes, {512, 32 * kGiB})), 8 * kGiB);
}

TEST(Defaults, TheCommandLineOverridesTheMachine) {
  const Fit published =
      fit(power8_8gb(), {.most_clients = 256, .published = true}, described(kXeon));
  EXPECT_EQ(published.scale, 5000U);
  EXPECT_EQ(published.buffers * kPageBytes, 8 * kGiB);
  const Host host = described(kPower8);
  const Fit quick = fit(power8_8gb(), {.most_clients = 256, .quick = true}, host);
  EXPECT_EQ(quick.scale, 16U);
  EXPECT_EQ(quick.window, 0.2);
  EXPECT_GT(published.round_set_up, 100 * quick.round_set_up);
  const Fit given = fit(power8_8gb(), {.most_clients = 8, .scale = 7, .pool_bytes = kGiB}, host);
  EXPECT_EQ(given.scale, 7U);
  EXPECT_EQ(given.buffers * kPageBytes, kGiB);
  EXPECT_THROW(fit(power8_8gb(), {.most_clients = 8, .scale = 5000}, described(kLaptop)),
               std::invalid_argument);
}

}  // namespace
}  // namespace bufmap::bench::tps
