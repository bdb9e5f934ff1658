#include "table/fixture.hpp"

#include "harness/machine.hpp"
#include "harness/pages.hpp"

#include <bufmap/c/table.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <stdexcept>

namespace bufmap::bench {
namespace {

// Makes untimed changes to a table, a few thousand at a time. finish() makes the last of them.
class Changes {
 public:
  Changes(Contender& contender, std::uint32_t* generations, Blocks blocks)
      : contender_(contender), generations_(generations), blocks_(blocks) {}

  void insert(std::uint32_t buffer) {
    calls_.push_back({page(buffer), static_cast<BufferId>(buffer), BUFMAP_NONE, Op::insert});
    if (calls_.size() >= 2048) {
      flush();
    }
  }

  void replace(std::uint32_t buffer, std::uint32_t generation) {
    calls_.push_back({page(buffer), BUFMAP_NONE, static_cast<BufferId>(buffer), Op::erase});
    generations_[buffer] = generation;
    insert(buffer);
  }

  void finish() {
    if (changed_ || !calls_.empty()) {
      flush();
      contender_.drain();
    }
  }

 private:
  Tag page(std::uint32_t buffer) const { return page_of(buffer, generations_[buffer], blocks_); }

  void flush() {
    if (contender_.apply(calls_) != nullptr) {
      throw std::runtime_error("a wrong answer while preparing the table");
    }
    calls_.clear();
    changed_ = true;
  }

  Contender& contender_;
  std::uint32_t* generations_;
  Blocks blocks_;
  std::vector<Call> calls_;
  bool changed_ = false;
};

// The other contenders have run since this one's last round, so it gets a quarter of a
// window to warm the caches.
void measure_warm(Round& round, const std::function<void(Client&, std::uint64_t seed)>& body) {
  const std::uint64_t seed = std::uint64_t{round.plan().number} * 2;
  Round::Plan warm_up = round.plan();
  warm_up.clients = std::min(warm_up.clients, static_cast<unsigned>(allowed_cpus().size()));
  warm_up.seconds = std::min(warm_up.seconds / 4, 0.1);
  Round(warm_up).measure([&](Client& client) { body(client, seed + 1); });
  round.measure([&](Client& client) { body(client, seed); });
}

}  // namespace

Fixture::Fixture(std::uint32_t entries, const TableSettings& settings)
    : entries_(entries), settings_(settings) {}

void Fixture::measure(const ContenderSpec& spec, Load load, Round& round) {
  FullTable& full = table(spec);
  if (load == Load::zipf && zipf_.empty()) {
    zipf_ = zipf_sequence(entries_);
  }
  Workload work{load, entries_, full.generations(), zipf_, 0, settings_.blocks};
  if (load == Load::step) {
    work.descriptors = descriptors();
  }
  Changes restore(*full.contender, work.generations, work.blocks);
  for (std::uint32_t buffer = 0, stable = work.stable(); buffer < stable; ++buffer) {
    if (work.generations[buffer] != 0) {
      restore.replace(buffer, 0);
    }
  }
  restore.finish();

  measure_warm(round, [&](Client& client, std::uint64_t seed) {
    Workload seeded = work;
    seeded.seed = seed;
    full.contender->run(seeded, client);
  });
  if (work.stable() != entries_) {
    full.contender->drain();
  }
  round.set("bytes_per_entry", full.bytes_per_entry);
}

void Fixture::measure_floor(Round& round) {
  struct alignas(64) Line {
    std::uint32_t index;
  };
  const std::size_t bytes = bufmap_table_bytes(entries_, settings_.max_clients, nullptr);
  const auto count = static_cast<std::uint32_t>(bytes / sizeof(Line));
  if (!floor_) {
    auto* lines = static_cast<Line*>(floor_.emplace(bytes, settings_.memory).data());
    for (std::uint32_t i = 0; i < count; ++i) {
      lines[i].index = i;
    }
    if (settings_.huge_pages) {
      collapse_into_huge_pages();
    }
  }
  const auto* lines = static_cast<const Line*>(floor_->data());
  measure_warm(round, [&](Client& client, std::uint64_t seed) {
    run_chain(
        client, Random(seed << 16 | client.index()), count, [] {},
        [lines](std::uint32_t i) { return lines[i].index; });
  });
}

Fixture::FullTable& Fixture::table(const ContenderSpec& spec) {
  std::unique_ptr<FullTable>& kept = tables_[&spec];
  if (kept) {
    return *kept;
  }
  if (entries_ * kMostBytesPerEntry > available_memory()) {
    throw std::runtime_error("too little memory is free; choose fewer --contenders");
  }
  auto full = std::make_unique<FullTable>(entries_);
  const std::size_t before = resident_bytes();
  full->contender = spec.make({entries_, settings_.max_clients, settings_.memory});
  fill(*full);
  age(*full);
  const std::size_t placed = full->contender->placed_bytes();
  const std::size_t bytes = placed != 0 ? placed : std::max(resident_bytes(), before) - before;
  full->bytes_per_entry = static_cast<double>(bytes) / entries_;
  if (settings_.huge_pages) {
    collapse_into_huge_pages();
  }
  kept = std::move(full);
  return *kept;
}

std::span<const BufferDescriptor> Fixture::descriptors() {
  if (!descriptors_) {
    descriptors_.emplace(entries_ * sizeof(BufferDescriptor), settings_.memory);
    for (std::uint32_t buffer = 0; buffer < entries_; ++buffer) {
      static_cast<BufferDescriptor*>(descriptors_->data())[buffer].tag =
          page_of(buffer, 0, settings_.blocks);
    }
    if (settings_.huge_pages) {
      collapse_into_huge_pages();
    }
  }
  return {static_cast<const BufferDescriptor*>(descriptors_->data()), entries_};
}

void Fixture::fill(FullTable& table) const {
  Changes changes(*table.contender, table.generations(), settings_.blocks);
  for (std::uint32_t buffer = 0; buffer < entries_; ++buffer) {
    changes.insert(buffer);
  }
  changes.finish();
}

// Each pass replaces every entry, in another order. The last one restores the pages.
void Fixture::age(FullTable& table) const {
  const std::uint32_t passes = settings_.ageing_passes;
  Changes changes(*table.contender, table.generations(), settings_.blocks);
  std::vector<std::uint32_t> order(entries_);
  std::iota(order.begin(), order.end(), 0);
  for (std::uint32_t pass = 1; pass <= passes && !interrupted(); ++pass) {
    std::shuffle(order.begin(), order.end(), std::mt19937_64(pass));
    for (const std::uint32_t buffer : order) {
      changes.replace(buffer, pass % passes);
    }
  }
  changes.finish();
}

}  // namespace bufmap::bench
