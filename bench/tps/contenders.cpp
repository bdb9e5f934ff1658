#include "tps/contenders.hpp"

#include "tps/pages.hpp"
#include "tps/pools.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stop_token>
#include <thread>

namespace bufmap::bench::tps {
namespace {

BufferPool::Config pool_config(std::size_t buffers, unsigned clients, bool hot_pages) {
  return {buffers, clients + 1, kPageBytes, hot_pages ? 0 : BufferPool::kNeverHot};
}

// A forked client has no page tables for shared memory, and would spend the round on faults.
void map_in([[maybe_unused]] Memory memory) {
#ifdef MADV_POPULATE_READ
  madvise(memory.data(), memory.size(), MADV_POPULATE_READ);  // Kernels before 5.14 refuse.
#endif
}

template <class Client>
class Backend {
 public:
  Backend(const typename Client::Pool& pool, const Database& database, const Load& load,
          unsigned index, std::uint64_t seed)
      : client_(require(Client::attach(pool, database.storage()), "attaching")),
        schema_(database.schema()),
        load_(load),
        index_(index),
        random_(seed) {}

  Client& client() { return client_; }
  std::uint64_t writes() const { return writes_; }

  [[gnu::noinline]] void transact() {
    if (!(load_.writes ? read_write(pages_, schema_, random_, index_)
                       : select_only(pages_, schema_, random_))) {
      require(pages_.failure(), "a transaction");
    }
    writes_ += load_.writes ? kWritesPerTransaction : 0;
  }

  // Fills the pool, and runs a transaction for each buffer.
  void warm_up() {
    const bool all_fits = schema_.pages() <= load_.buffers;
    if (all_fits) {
      schema_.for_each_page([&](const Tag& tag) {
        require(pages_.read(tag, 0) ? Status::ok : pages_.failure(), "warming up");
      });
    }
    const std::uint64_t count = std::min<std::uint64_t>(load_.buffers, schema_.pages());
    for (std::uint64_t i = 0; i < count && !interrupted(); ++i) {
      transact();
    }
  }

 private:
  Client client_;
  PoolPages<Client> pages_{client_};
  Schema schema_;
  Load load_;
  unsigned index_;
  Random random_;
  std::uint64_t writes_ = 0;
};

// Returns the error that stopped it, if any.
template <class Client>
Status clean_until(const std::stop_token& stop, Client& client) {
  constexpr std::size_t kBudget = 64;
  Status status = Status::ok;
  while (status == Status::ok && !stop.stop_requested()) {
    std::size_t written = 0;
    status = client.clean(kBudget, written, detail::deadline_after(std::chrono::milliseconds(50)));
  }
  return status;
}

// Every round builds its pool in the same memory, so no contender has luckier pages than another.
template <class Design>
void run(Round& round, const Load& load, bool hot_pages, Database& database, Memory memory) {
  using PoolBackend = Backend<typename Design::Client>;
  const Round::Plan& plan = round.plan();
  const auto seed = [&](unsigned index) { return std::uint64_t{plan.number} << 32 | index; };
  const auto pool = require(
      Design::Pool::create(memory, pool_config(load.buffers, plan.clients, hot_pages)), "the pool");
  PoolBackend keeper(pool, database, load, 0, seed(plan.clients));
  keeper.warm_up();
  Status cleaned = Status::ok;
  std::jthread cleaner;
  if (load.cleaner) {
    cleaner = std::jthread(
        [&](const std::stop_token& stop) { cleaned = clean_until(stop, keeper.client()); });
  }
  const BufferPool::Counters before = pool.counters();

  round.measure([&](Client& client) {
    PoolBackend backend(pool, database, load, client.index(), seed(client.index()));
    if (plan.processes) {
      map_in(memory);
      map_in(database.memory());
    }
    client.run([&backend, steps = load.work_steps] {
      backend.transact();
      other_work(steps);
      return true;
    });
    client.add("writes", static_cast<double>(backend.writes()));
  });

  cleaner = {};
  require(cleaned, "cleaning");
  const BufferPool::Counters after = pool.counters();
  const auto hits = static_cast<double>(after.hits - before.hits);
  const auto reads = static_cast<double>(after.reads - before.reads);
  round.set("hit_rate", hits / std::max(hits + reads, 1.0));
  if (load.cleaner) {
    const auto own = static_cast<double>(after.eviction_writes - before.eviction_writes);
    const auto ahead = static_cast<double>(after.cleaner_writes - before.cleaner_writes);
    round.set("client_write_share", own / std::max(own + ahead, 1.0));
    round.set("writes_per_miss", (own + ahead) / std::max(reads, 1.0));
  }
  if (load.writes && !interrupted()) {
    require(keeper.client().flush(), "flushing");
    database.expect_writes(keeper.writes() + static_cast<std::uint64_t>(round.get("writes")));
  }
}

}  // namespace

void other_work(std::uint64_t steps) {
  for (std::uint64_t value = steps; steps != 0; --steps) {
    value *= value | 1;
    asm volatile("" : "+r"(value));
  }
}

std::uint64_t work_steps_for(double nanoseconds) {
  constexpr std::uint64_t kSteps = 200'000;
  auto fastest = std::chrono::duration<double, std::nano>::max();
  for (int trial = 0; trial < 20; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    other_work(kSteps);
    fastest = std::min<decltype(fastest)>(fastest, std::chrono::steady_clock::now() - start);
  }
  return static_cast<std::uint64_t>(std::ceil(nanoseconds / fastest.count() * kSteps));
}

std::size_t pool_bytes(std::size_t buffers, unsigned clients) {
  const BufferPool::Config config = pool_config(buffers, clients, true);
  return std::max(
      {require(Bufmap::Pool::bytes(config), "the pool"),
       require(Design<detail::BareTable, SpinlockLWLock>::Pool::bytes(config), "the pool"),
       require(Partitioned<LWLock>::Pool::bytes(config), "the pool")});
}

const Contender kBufmap{"bufmap", Role::ours, true, run<Bufmap>};
const Contender kPartitioned{"partitioned", Role::baseline, true, run<BufmapPartitioned>};
const Contender kBufmapSpinlock{"bufmap_spinlock", Role::baseline, false,
                                run<Design<detail::BareTable, SpinlockLWLock>>};
const Contender kPartitionedSpinlock{"partitioned_spinlock", Role::baseline, false,
                                     run<Partitioned<SpinlockLWLock>>};
const Contender kPartitionedCas{"partitioned_cas", Role::baseline, false,
                                run<Partitioned<CasLWLock>>};
const Contender kPartitionedLwlock{"partitioned_lwlock", Role::baseline, false,
                                   run<Partitioned<LWLock>>};

}  // namespace bufmap::bench::tps
