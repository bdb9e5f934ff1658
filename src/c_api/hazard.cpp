#include <bufmap/c/hazard.h>
#include <bufmap/c/place.h>
#include <bufmap/hazard.hpp>

#include <optional>

#include "c_api/segment.hpp"

using bufmap::HazardDomain;
using bufmap::detail::to_code;
using bufmap::detail::to_memory;

struct bufmap_hazard_guard {
  HazardDomain::Guard& get() noexcept {
    if (bufmap::detail::kDebugChecks && !held) {
      bufmap::detail::fatal("the hazard guard has been released");
    }
    return *held;
  }

  std::optional<HazardDomain::Guard> held;
};

struct bufmap_hazard_client {
  HazardDomain::Client client;
  bufmap_hazard_guard guards[HazardDomain::kGuardsPerClient] = {};
};

size_t bufmap_hazard_bytes(size_t max_clients) {
  return bufmap::detail::to_bytes(HazardDomain::bytes({max_clients}));
}

int bufmap_hazard_create(void* memory, size_t bytes, size_t max_clients) {
  return to_code(HazardDomain::create(to_memory(memory, bytes), {max_clients}).status());
}

int bufmap_hazard_place(bufmap_segment* segment, const char* name, size_t max_clients,
                        void** memory, size_t* bytes) {
  const HazardDomain::Config config{max_clients};
  return bufmap::detail::place_memory<HazardDomain>(segment, name, config, memory, bytes);
}

int bufmap_hazard_attach(void* memory, size_t bytes, bufmap_hazard_reclaimer reclaim, void* context,
                         bufmap_hazard_client** client) {
  return bufmap::detail::new_handle(client, [&] {
    const auto domain = HazardDomain::open(to_memory(memory, bytes));
    return domain ? domain->attach(reclaim, context) : domain.status();
  });
}

void bufmap_hazard_detach(bufmap_hazard_client* client) { bufmap::detail::destroy_private(client); }

int bufmap_hazard_acquire_guard(bufmap_hazard_client* client, bufmap_hazard_guard** guard) {
  if (client == nullptr || guard == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  *guard = nullptr;
  for (bufmap_hazard_guard& candidate : client->guards) {
    if (!candidate.held) {
      auto acquired = client->client.acquire_guard();
      if (acquired) {
        candidate.held = std::move(*acquired);
        *guard = &candidate;
      }
      return to_code(acquired.status());
    }
  }
  return BUFMAP_E_TOO_MANY_GUARDS;
}

void bufmap_hazard_release_guard(bufmap_hazard_guard* guard) { guard->held.reset(); }

uint64_t bufmap_hazard_protect(bufmap_hazard_guard* guard, const uint64_t* source) {
  // Pairs with the caller's release of the object into `source`.
  const uint64_t object =
      guard->get().protect([&] { return __atomic_load_n(source, __ATOMIC_ACQUIRE); });
  if (bufmap::detail::tsan::running()) {
    bufmap::detail::tsan::acquire_edge(const_cast<uint64_t*>(source));
  }
  return object;
}

void bufmap_hazard_set(bufmap_hazard_guard* guard, uint64_t object) { guard->get().set(object); }

void bufmap_hazard_reset(bufmap_hazard_guard* guard) { guard->get().reset(); }

int bufmap_hazard_retire(bufmap_hazard_client* client, uint64_t object) {
  return client == nullptr ? BUFMAP_E_NULL_ARGUMENT : to_code(client->client.retire(object));
}

void bufmap_hazard_collect(bufmap_hazard_client* client) { client->client.collect(); }

int64_t bufmap_hazard_retired(const void* memory, size_t bytes) {
  const auto domain = HazardDomain::open(to_memory(const_cast<void*>(memory), bytes));
  return domain ? static_cast<int64_t>(domain->retired()) : to_code(domain.status());
}

int bufmap_hazard_recover(void* memory, size_t bytes, bufmap_hazard_reclaimer reclaim,
                          void* context) {
  const auto domain = HazardDomain::open(to_memory(memory, bytes));
  return bufmap::detail::to_count(domain ? domain->recover(reclaim, context) : domain.status());
}
