// The same pool over PostgreSQL's designs: a partitioned table, and a counted pin for every read.
#include "pool/readers.hpp"
#include "tps/pools.hpp"

namespace bufmap::bench::pool {
namespace {

using Design = tps::Partitioned<CasLWLock>;

struct PartitionedPool {
  explicit PartitionedPool(const Shape& shape)
      : config{shape.buffers, shape.max_clients, shape.page_size, BufferPool::kNeverHot},
        memory(require(Design::Pool::bytes(config), "sizing the pool"), shape.memory),
        pool(require(Design::Pool::create(memory.span(), config), "creating the pool")) {}

  BufferPool::Config config;
  Mapping memory;
  Design::Pool pool;
};

struct PartitionedReader {
  explicit PartitionedReader(const PartitionedPool& shared)
      : client(require(
            Design::Client::attach(shared.pool, numbered_storage(shared.config.page_size, misses)),
            "attaching")) {}

  std::uint32_t read(std::uint32_t number) {
    bufmap_page page;
    if (client.get(tag_of(number), LockMode::shared, page) != Status::ok) {
      return kNoPage;
    }
    const std::uint32_t found = number_in(page.data);
    client.release(page);
    return found;
  }

  std::uint32_t write(std::uint32_t number) {
    bufmap_page page;
    if (client.get(tag_of(number), LockMode::exclusive, page) != Status::ok) {
      return kNoPage;
    }
    client.mark_dirty(page);
    const std::uint32_t found = change_page(page.data);
    client.release(page);
    return found;
  }

  std::uint64_t misses = 0;
  Design::Client client;
};

const Registration kPartitioned({.name = "partitioned",
                                 .role = Role::baseline,
                                 .make = make_cache<CacheOf<PartitionedPool, PartitionedReader>>,
                                 .writes = true});

}  // namespace
}  // namespace bufmap::bench::pool
