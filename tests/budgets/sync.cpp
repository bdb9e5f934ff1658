// The locks, the heap and hazard guards, with no rival. Each count includes the release.
#include <bufmap/hazard.hpp>
#include <bufmap/heap.hpp>
#include <bufmap/lwlock.hpp>
#include <bufmap/scalable_lwlock.hpp>

#include <array>
#include <atomic>

#include "count.hpp"

namespace bufmap::budgets {
namespace {

template <class Lock>
void count_lock_in_cpp(const char* shared, const char* exclusive, Lock& lock) {
  count_warm(shared, "C++", [&lock](std::size_t) {
    lock.lock_shared();
    lock.unlock_shared();
  });
  count_warm(exclusive, "C++", [&lock](std::size_t) {
    lock.lock();
    lock.unlock();
  });
}

void count_compact_lock() {
  const char* shared = "compact lock, shared";
  const char* exclusive = "compact lock, exclusive";
  bufmap_lwlock in_c{};
  count_warm(shared, "C", [&in_c](std::size_t) {
    bufmap_lwlock_lock_shared(&in_c);
    bufmap_lwlock_unlock_shared(&in_c);
  });
  count_warm(exclusive, "C", [&in_c](std::size_t) {
    bufmap_lwlock_lock(&in_c);
    bufmap_lwlock_unlock(&in_c);
  });
  LWLock in_cpp;
  count_lock_in_cpp(shared, exclusive, in_cpp);
}

void count_scalable_lock() {
  const char* shared = "scalable lock, shared";
  const char* exclusive = "scalable lock, exclusive";
  const Placed<ScalableLWLock> for_c({kMaxClients}), for_cpp({kMaxClients});
  bufmap_scalable_lwlock_client* in_c = nullptr;
  succeed(bufmap_scalable_lwlock_attach(for_c.memory.data(), for_c.memory.size(), &in_c));
  count_warm(shared, "C", [in_c](std::size_t) {
    bufmap_scalable_lwlock_lock_shared(in_c);
    bufmap_scalable_lwlock_unlock_shared(in_c);
  });
  count_warm(exclusive, "C", [in_c](std::size_t) {
    bufmap_scalable_lwlock_lock(in_c);
    bufmap_scalable_lwlock_unlock(in_c);
  });
  bufmap_scalable_lwlock_detach(in_c);
  ScalableLWLock::Client in_cpp = *for_cpp.handle.attach();
  count_lock_in_cpp(shared, exclusive, in_cpp);
}

// Each call frees the oldest of many blocks and allocates another, so slabs fill and empty.
template <class Replace>
void count_blocks(const char* api, Replace replace) {
  for (const std::size_t size : {std::size_t{64}, std::size_t{8192}}) {
    std::array<void*, 256> blocks{};
    count_warm(size == 64 ? "heap block, 64 bytes" : "heap block, 8 KiB", api,
               [&blocks, replace, size](std::size_t i) { replace(blocks[i % 256], size); });
  }
}

void count_heap() {
  const Placed<Heap> for_c({16 << 20}), for_cpp({16 << 20});
  bufmap_heap* in_c = nullptr;
  succeed(bufmap_heap_open(for_c.memory.data(), for_c.memory.size(), &in_c));
  count_blocks("C", [in_c](void*& block, std::size_t size) {
    bufmap_heap_deallocate(in_c, block);
    succeed(bufmap_heap_allocate(in_c, size, 16, &block));
  });
  count_blocks("C++", [heap = for_cpp.handle](void*& block, std::size_t size) {
    heap.deallocate(block);
    block = *heap.allocate(size);
  });
}

constexpr std::uint64_t kObject = ~std::uint64_t{0};
void reclaim_nothing(void*, std::uint64_t) {}

void count_hazards_in_c() {
  const Placed<HazardDomain> domain({kMaxClients});
  bufmap_hazard_client* client = nullptr;
  succeed(bufmap_hazard_attach(domain.memory.data(), domain.memory.size(), reclaim_nothing, nullptr,
                               &client));
  const std::uint64_t source = kObject;
  count_warm("hazard guard and protect", "C", [client, &source](std::size_t) {
    bufmap_hazard_guard* guard;
    succeed(bufmap_hazard_acquire_guard(client, &guard));
    expect(bufmap_hazard_protect(guard, &source) == kObject);
    bufmap_hazard_release_guard(guard);
  });
  bufmap_hazard_guard* guard = nullptr;
  succeed(bufmap_hazard_acquire_guard(client, &guard));
  count_warm("hazard protect", "C", [guard, &source](std::size_t) {
    expect(bufmap_hazard_protect(guard, &source) == kObject);
    bufmap_hazard_reset(guard);
  });
  count_warm("hazard retire", "C",
             [client](std::size_t i) { succeed(bufmap_hazard_retire(client, i + 1)); });
  bufmap_hazard_detach(client);
}

void count_hazards_in_cpp() {
  const Placed<HazardDomain> domain({kMaxClients});
  HazardDomain::Client client = *domain.handle.attach(reclaim_nothing, nullptr);
  const std::atomic<std::uint64_t> source{kObject};
  count_warm("hazard guard and protect", "C++", [&client, &source](std::size_t) {
    expect(client.acquire_guard()->protect(source) == kObject);
  });
  HazardDomain::Guard guard = *client.acquire_guard();
  count_warm("hazard protect", "C++", [&guard, &source](std::size_t) {
    expect(guard.protect(source) == kObject);
    guard.reset();
  });
  count_warm("hazard retire", "C++", [&client](std::size_t i) { succeed(client.retire(i + 1)); });
}

}  // namespace

void count_sync() {
  count_compact_lock();
  count_scalable_lock();
  count_heap();
  count_hazards_in_c();
  count_hazards_in_cpp();
}

}  // namespace bufmap::budgets
