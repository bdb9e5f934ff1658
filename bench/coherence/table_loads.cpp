// Lookups and churn on a full table.
#include "baselines/cas_lwlock.hpp"
#include "baselines/partitioned_table.hpp"
#include "baselines/spinlock_lwlock.hpp"
#include "coherence/regions.hpp"
#include "coherence/workload.hpp"
#include "harness/memory.hpp"
#include "table/workload.hpp"

#include <bufmap/table.hpp>

#include <atomic>

namespace bufmap::bench::coherence {
namespace {

class LockFree {
 public:
  LockFree(std::uint32_t entries, unsigned clients)
      : config_{entries, clients},
        memory_(require(Table::bytes(config_), "sizing the table")),
        table_(require(Table::create(memory_.span(), config_), "creating the table")) {}

  Table::Client attach() const { return require(table_.attach(), "attaching"); }
  std::vector<Region> regions() const { return table_regions(memory_.span()); }

 private:
  Table::Config config_;
  Mapping memory_;
  Table table_;
};

template <class Lock, std::uint32_t kPartitions, std::uint32_t kFreeLists>
class Partitioned {
  using Map = PartitionedTable<Lock>;

 public:
  struct Client {
    auto lookup(const Tag& tag) const { return map.lookup(tag, detail::hash(tag)); }
    auto insert(const Tag& tag, BufferId id) const {
      return map.insert(tag, detail::hash(tag), id);
    }
    auto erase(const Tag& tag) const { return map.erase(tag, detail::hash(tag)); }
    Map map;
  };

  Partitioned(std::uint32_t entries, unsigned clients)
      : config_{entries + kPartitions + clients, kPartitions, kFreeLists},
        memory_(require(Map::bytes(config_), "sizing the table")),
        map_(require(Map::create(memory_.span(), config_), "creating the table")) {}

  Client attach() const { return {map_}; }
  std::vector<Region> regions() const {
    return partitioned_regions(memory_.span(), kPartitions, kFreeLists);
  }

 private:
  typename Map::Config config_;
  Mapping memory_;
  Map map_;
};

enum class Work { lookups, hot_tag, churn, neighbours };

template <class Map>
class TableLoad : public Workload {
 public:
  TableLoad(Work work, std::uint32_t entries, unsigned clients)
      : work_(work), entries_(entries), clients_(clients), map_(entries, clients) {
    auto filler = map_.attach();
    for (std::uint32_t buffer = 0; buffer < entries_; ++buffer) {
      pages_.push_back(next_page(buffer, 0));
      require(filler.insert(pages_.back(), static_cast<BufferId>(buffer)), "filling the table");
    }
  }

  Operation client(unsigned index) override {
    auto table = std::make_shared<decltype(map_.attach())>(map_.attach());
    if (work_ == Work::lookups || work_ == Work::hot_tag) {
      return
          [table, random = Random(index), pages = work_ == Work::lookups ? entries_ : 1]() mutable {
            const std::uint32_t buffer = random.below(pages);
            return table->lookup(page_of(buffer)) == static_cast<BufferId>(buffer);
          };
    }
    // A client goes round its share of the buffers. It erases one's page, then inserts the next.
    const std::uint32_t first = entries_ * index / clients_;
    const std::uint32_t end = entries_ * (index + 1) / clients_;
    return [this, table, first, end, buffer = first, generation = 1U, erased = false]() mutable {
      const auto id = static_cast<BufferId>(buffer);
      if (!std::exchange(erased, !erased)) {
        return table->erase(pages_[buffer]) == id;
      }
      pages_[buffer] = next_page(buffer, generation);
      const auto existing = table->insert(pages_[buffer], id);
      if (++buffer == end) {
        buffer = first;
        ++generation;
      }
      return existing.ok() && !existing->has_value();
    };
  }

  std::vector<Region> regions() const override { return map_.regions(); }

 private:
  // Clients that scan one relation together write neighbouring hint sets at the same time.
  Tag next_page(std::uint32_t buffer, std::uint32_t generation) {
    return work_ == Work::neighbours ? Tag{1663, 5, 16384, 0, scanned_++}
                                     : page_of(buffer, generation);
  }

  Work work_;
  std::uint32_t entries_;
  unsigned clients_;
  Map map_;
  std::vector<Tag> pages_;
  std::atomic<std::uint32_t> scanned_{0};  // The probe's clients are threads.
};

template <class Map>
Contender contender(const char* name, Role role, Work work, std::uint32_t entries) {
  return {name, role, [=](unsigned clients) {
            return std::make_unique<TableLoad<Map>>(work, entries, clients);
          }};
}

std::vector<Contender> contenders(Work work, std::uint32_t entries) {
  return {
      contender<LockFree>("bufmap", Role::ours, work, entries),
      contender<Partitioned<CasLWLock, 128, 32>>("dynahash128", Role::baseline, work, entries),
      contender<Partitioned<SpinlockLWLock, 16, 1>>("dynahash16", Role::baseline, work, entries)};
}

}  // namespace

std::vector<Load> table_loads(std::uint32_t entries) {
  const std::string among = " among " + std::to_string(entries) + " entries";
  // Churn is steady once nearly every bucket has been written.
  return {{"lookups", "Uniform hits" + among, contenders(Work::lookups, entries)},
          {"hot", "Every client looks up one tag", contenders(Work::hot_tag, entries)},
          {"churn", "Erases and inserts in turn" + among, contenders(Work::churn, entries),
           std::uint64_t{entries} * 64},
          {"neighbours", "All clients load neighbouring blocks" + among,
           contenders(Work::neighbours, entries), std::uint64_t{entries} * 64}};
}

}  // namespace bufmap::bench::coherence
