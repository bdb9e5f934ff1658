// pgbench's select-only transaction on a buffer pool of any design.
#include "coherence/regions.hpp"
#include "coherence/workload.hpp"
#include "harness/memory.hpp"
#include "tps/pages.hpp"
#include "tps/pgbench.hpp"
#include "tps/pools.hpp"

#include <type_traits>

namespace bufmap::bench::coherence {
namespace {

struct PoolShape {
  std::uint32_t scale;
  double cached;  // The part of the data that the pool has room for.
};

// The data-to-pool ratios of the published experiments, scaled down.
constexpr PoolShape kAllCached{32, 1}, kCached8Gb{64, 0.109};

template <class Design>
class PoolLoad : public Workload {
 public:
  PoolLoad(PoolShape shape, bool hot_pages, unsigned clients)
      : schema_(shape.scale),
        config_{static_cast<std::size_t>(shape.cached * static_cast<double>(schema_.pages())),
                clients, kPageBytes, hot_pages ? 0 : BufferPool::kNeverHot},
        memory_(require(Design::Pool::bytes(config_), "sizing the pool"),
                Mapping::Kind::huge_pages),
        pool_(require(Design::Pool::create(memory_.span(), config_), "creating the pool")) {
    Backend warmer(*this, clients);
    bool right = true;
    // Each page is read until it has had its one chance to move.
    const unsigned passes = pool_.predicts() ? pool_.move_after + 2U : 1;
    for (unsigned pass = 0; shape.cached == 1 && pass < passes; ++pass) {
      schema_.for_each_page([&](const Tag& tag) { right &= warmer.pages.read(tag, 0); });
    }
    // Long enough to fill a smaller pool and wear its usage counts down.
    for (std::size_t i = 0; i < (shape.cached == 1 ? 30'000 : 2 * config_.buffers); ++i) {
      right &= tps::select_only(warmer.pages, schema_, warmer.random);
    }
    require(right ? Status::ok : warmer.pages.failure(), "warming the pool");
  }

  Operation client(unsigned index) override {
    return [this, backend = std::make_shared<Backend>(*this, index)] {
      return tps::select_only(backend->pages, schema_, backend->random);
    };
  }

  std::vector<Region> regions() const override {
    constexpr std::size_t kStride = sizeof pool_.descriptor(0);
    std::vector<Region> all{
        {"replacement", pool_.replacement, detail::pool::Replacement::bytes(config_.buffers)},
        {"pool header", pool_.header, sizeof *pool_.header},
        {"pool header", pool_.control, sizeof *pool_.control}};
    for (BufferId buffer = 0; buffer < pool_.buffers; ++buffer) {
      if (pool_.descriptor(buffer).key().tag() == tps::Schema::root()) {
        all.push_back({"root page's descriptor", &pool_.descriptor(buffer), kStride});
      }
    }
    all.push_back({"descriptor", pool_.descriptors, config_.buffers * kStride, kStride});
    all.push_back({"page", pool_.pages, config_.buffers * kPageBytes, kPageBytes});

    using Map = decltype(pool_.map);
    const Memory map(memory_.span().data() + Design::Pool::plan(config_, 0).map,
                     *Map::bytes({config_.buffers, config_.max_clients}));
    const std::vector<Region> of_map =
        std::is_base_of_v<Table, Map> ? table_regions(map) : partitioned_regions(map);
    all.insert(all.end(), of_map.begin(), of_map.end());
    all.push_back({"pool client slots", memory_.data(), memory_.size()});
    return all;
  }

 private:
  // The least there is: the model would fetch a larger page's lines one by one, and no copy does.
  static constexpr std::uint32_t kPageBytes = 512;

  struct Backend {
    Backend(PoolLoad& load, unsigned seed)
        : client(require(Design::Client::attach(load.pool_, make_storage(load.storage_)),
                         "attaching")),
          random(seed) {}

    typename Design::Client client;
    tps::PoolPages<typename Design::Client> pages{client};
    Random random;
  };

  tps::Schema schema_;
  BufferPool::Config config_;
  Mapping memory_;
  typename Design::Pool pool_;
  tps::BlankStorage storage_{kPageBytes};
};

// Without hot pages, every access counts its pin and takes the content lock, as in PostgreSQL.
template <class Design>
Contender pool_contender(const char* name, Role role, PoolShape shape, bool hot_pages = false) {
  return {name, role, [=](unsigned clients) {
            return std::make_unique<PoolLoad<Design>>(shape, hot_pages, clients);
          }};
}

std::vector<Contender> pools(PoolShape shape) {
  return {pool_contender<tps::Bufmap>("bufmap", Role::ours, shape, true),
          pool_contender<tps::Partitioned<CasLWLock>>("partitioned_cas", Role::baseline, shape),
          pool_contender<tps::Bufmap>("bufmap_never_hot", Role::baseline, shape)};
}

}  // namespace

std::vector<Load> pool_loads() {
  return {{"cached", "Select-only transactions, all data in the pool", pools(kAllCached), 1 << 19},
          {"evicting", "Select-only transactions, 11% of the data in the pool", pools(kCached8Gb),
           1 << 20}};
}

}  // namespace bufmap::bench::coherence
