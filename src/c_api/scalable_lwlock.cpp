#include <bufmap/c/scalable_lwlock.h>
#include <bufmap/scalable_lwlock.hpp>

#include <chrono>

#include "c_api/bridge.hpp"
#include "c_api/segment.hpp"

using bufmap::ScalableLWLock;
using bufmap::detail::non_null;
using bufmap::detail::to_code;
using bufmap::detail::to_memory;

struct bufmap_scalable_lwlock_client {
  ScalableLWLock::Client lock;
};

size_t bufmap_scalable_lwlock_bytes(size_t max_clients) {
  return bufmap::detail::to_bytes(ScalableLWLock::bytes({max_clients}));
}

int bufmap_scalable_lwlock_create(void* memory, size_t bytes, size_t max_clients) {
  return to_code(ScalableLWLock::create(to_memory(memory, bytes), {max_clients}).status());
}

int bufmap_scalable_lwlock_place(bufmap_segment* segment, const char* name, size_t max_clients,
                                 void** memory, size_t* bytes) {
  const ScalableLWLock::Config config{max_clients};
  return bufmap::detail::place_memory<ScalableLWLock>(segment, name, config, memory, bytes);
}

int bufmap_scalable_lwlock_attach(void* memory, size_t bytes,
                                  bufmap_scalable_lwlock_client** client) {
  return bufmap::detail::new_handle(client, [&] {
    const auto lock = ScalableLWLock::open(to_memory(memory, bytes));
    return lock ? lock->attach() : lock.status();
  });
}

int bufmap_scalable_lwlock_recover(void* memory, size_t bytes) {
  const auto lock = ScalableLWLock::open(to_memory(memory, bytes));
  return lock ? static_cast<int>(lock->recover()) : to_code(lock.status());
}

void bufmap_scalable_lwlock_detach(bufmap_scalable_lwlock_client* client) {
  bufmap::detail::destroy_private(client);
}

void bufmap_scalable_lwlock_lock_shared(bufmap_scalable_lwlock_client* client) BUFMAP_NO_ANALYSIS {
  non_null(client).lock.lock_shared();
}
void bufmap_scalable_lwlock_unlock_shared(bufmap_scalable_lwlock_client* client)
    BUFMAP_NO_ANALYSIS {
  non_null(client).lock.unlock_shared();
}
void bufmap_scalable_lwlock_lock(bufmap_scalable_lwlock_client* client) BUFMAP_NO_ANALYSIS {
  non_null(client).lock.lock();
}
void bufmap_scalable_lwlock_unlock(bufmap_scalable_lwlock_client* client) BUFMAP_NO_ANALYSIS {
  non_null(client).lock.unlock();
}
void bufmap_scalable_lwlock_downgrade(bufmap_scalable_lwlock_client* client) BUFMAP_NO_ANALYSIS {
  non_null(client).lock.downgrade();
}

bool bufmap_scalable_lwlock_try_lock_shared(bufmap_scalable_lwlock_client* client) {
  return non_null(client).lock.try_lock_shared();
}
bool bufmap_scalable_lwlock_try_lock(bufmap_scalable_lwlock_client* client) {
  return non_null(client).lock.try_lock();
}

bool bufmap_scalable_lwlock_try_lock_shared_for(bufmap_scalable_lwlock_client* client,
                                                int64_t nanoseconds) {
  return non_null(client).lock.try_lock_shared_for(std::chrono::nanoseconds(nanoseconds));
}
bool bufmap_scalable_lwlock_try_lock_for(bufmap_scalable_lwlock_client* client,
                                         int64_t nanoseconds) {
  return non_null(client).lock.try_lock_for(std::chrono::nanoseconds(nanoseconds));
}

int bufmap_scalable_lwlock_mode(const bufmap_scalable_lwlock_client* client) {
  return static_cast<int>(non_null(client).lock.mode());
}
void bufmap_scalable_lwlock_release(bufmap_scalable_lwlock_client* client) {
  non_null(client).lock.release();
}
