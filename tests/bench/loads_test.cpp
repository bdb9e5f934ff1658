// The table suite's loads ask what they claim to, and notice a wrong answer.
#include "table/driver.hpp"
#include "table/fixture.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <mutex>
#include <unordered_map>

namespace bufmap::bench {
namespace {

constexpr std::uint32_t kLoadEntries = 256;
constexpr std::array kEveryLoad = {Load::uniform, Load::dependent, Load::zipf,      Load::hot,
                                   Load::misses,  Load::batch,     Load::unbatched, Load::mixed,
                                   Load::churn,   Load::step};

struct PlainMap {
  explicit PlainMap(const Sizing& /*sizing*/) { latest = this; }

  struct Handle {
    BufferId lookup(const Tag& tag) {
      const std::lock_guard guard(map.mutex);
      const auto found = map.entries.find(tag);
      return (found == map.entries.end() ? BUFMAP_NONE : found->second) + map.error;
    }
    void lookup_batch(const Tag* tags, BufferId* buffers) {
      std::transform(tags, tags + kBatch, buffers, [&](const Tag& tag) { return lookup(tag); });
    }
    BufferId insert(const Tag& tag, BufferId id) {
      const std::lock_guard guard(map.mutex);
      const auto [entry, added] = map.entries.emplace(tag, id);
      map.peak = std::max(map.peak, map.entries.size());
      return added ? BUFMAP_NONE : entry->second;
    }
    BufferId erase(const Tag& tag) {
      const std::lock_guard guard(map.mutex);
      const auto node = map.entries.extract(tag);
      ++map.erasures;
      return node ? node.mapped() : BUFMAP_NONE;
    }

    explicit Handle(PlainMap& of) : map(of) {}
    PlainMap& map;
  };

  static inline PlainMap* latest = nullptr;
  std::mutex mutex;
  std::unordered_map<Tag, BufferId, TagHash> entries;
  std::size_t peak = 0;
  std::size_t erasures = 0;
  BufferId error = 0;  // Added to every lookup's answer.
};

const ContenderSpec kPlain{"plain", Role::peer, Driver<PlainMap>::make};

// A window in which no client is scheduled does nothing, so this repeats until one has worked.
void run_load(Fixture& fixture, Load load, unsigned clients) {
  Round round(
      {.clients = clients,
       .seconds = 0.002,
       .sample_every = load == Load::batch || load == Load::unbatched ? kBatchesPerGroup : kGroup});
  while (round.operations() == 0) {
    fixture.measure(kPlain, load, round);
  }
}

TEST(Loads, KeepTheTableFullInAnyOrderAndNeverOverfillIt) {
  const TableSettings settings{{&kPlain}, 4};
  Fixture fixture(kLoadEntries, settings);
  for (const Load load : kEveryLoad) {
    run_load(fixture, Load::churn, 3);
    run_load(fixture, load, 3);
    EXPECT_EQ(PlainMap::latest->entries.size(), kLoadEntries);
  }
  EXPECT_EQ(PlainMap::latest->peak, kLoadEntries);
}

TEST(Loads, EachNoticesAWrongAnswer) {
  const TableSettings settings{{&kPlain}, 1};
  for (const Load load : kEveryLoad) {
    Fixture fixture(kLoadEntries, settings);
    run_load(fixture, Load::uniform, 1);
    PlainMap::latest->error = 1;
    EXPECT_THROW(run_load(fixture, load, 1), std::runtime_error) << static_cast<int>(load);
  }
}

TEST(Loads, AgeingReplacesEveryEntryTenTimes) {
  const TableSettings settings{.contenders = {&kPlain}, .max_clients = 1, .ageing_passes = 10};
  Fixture fixture(kLoadEntries, settings);
  run_load(fixture, Load::uniform, 1);
  EXPECT_EQ(PlainMap::latest->erasures, 10 * kLoadEntries);
}

// How often each answer is due, in 100 groups of requests.
std::map<BufferId, double> shares(Load load) {
  const Workload work{load, kLoadEntries, nullptr, {}, 7};
  Random random(1);
  Requests requests;
  std::map<BufferId, double> found;
  for (int group = 0; group < 100; ++group) {
    work.draw(random, requests);
    for (const BufferId answer : requests.answers) {
      found[answer] += 0.01 / kGroup;
    }
  }
  return found;
}

TEST(Loads, HaveTheirStatedShapes) {
  EXPECT_EQ(shares(Load::uniform).size(), kLoadEntries);
  EXPECT_EQ(shares(Load::hot).size(), 1U);
  EXPECT_NEAR(shares(Load::misses)[BUFMAP_NONE], 1, 1e-9);
  EXPECT_NEAR(shares(Load::mixed)[BUFMAP_NONE], 0.1, 0.01);
}

TEST(Loads, ZipfGivesEachRankItsShare) {
  const std::vector<std::uint32_t> sequence = zipf_sequence(kLoadEntries);
  std::vector<double> counts(kLoadEntries);
  for (const std::uint32_t buffer : sequence) {
    ++counts.at(buffer);
  }
  std::sort(counts.rbegin(), counts.rend());
  for (const unsigned rank : {2U, 10U, 100U, kLoadEntries}) {
    EXPECT_NEAR(counts[rank - 1] / counts[0] * std::pow(rank, 0.99), 1, 0.03) << rank;
  }
}

}  // namespace
}  // namespace bufmap::bench
