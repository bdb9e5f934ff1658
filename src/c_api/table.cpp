#include <bufmap/c/place.h>
#include <bufmap/c/table.h>
#include <bufmap/table.hpp>

#include <algorithm>

#include "c_api/segment.hpp"

using bufmap::Table;
using bufmap::detail::to_code;
using bufmap::detail::to_memory;

struct bufmap_client {
  // The core already returns the C API's codes, so the hot calls use it directly.
  bufmap::detail::TableClient& core() { return client.core_; }

  Table::Client client;
};

namespace {

bufmap::Result<Table::Config> to_table_config(size_t capacity, size_t max_clients,
                                              const bufmap_table_options* options) {
  const bufmap_table_options given = options != nullptr ? *options : bufmap_table_options{};
  if (!bufmap::detail::all_zero(given.reserved)) {
    return bufmap::Status::bad_option;
  }
  return Table::Config{capacity, max_clients, given.seed};
}

// Opens the table for a call that only reads it, which is why the cast is safe.
bufmap::Result<Table> open_table(const void* memory, size_t bytes) {
  return Table::open(to_memory(const_cast<void*>(memory), bytes));
}

// A batch returns nothing, so it reports a null argument in each of its answers.
bool check_batch(const bufmap_client* client, const bufmap_tag* tags, size_t count,
                 int32_t* buffers) {
  const bool valid = client != nullptr && tags != nullptr && buffers != nullptr;
  if (!valid && buffers != nullptr) {
    std::fill_n(buffers, count, BUFMAP_E_NULL_ARGUMENT);
  }
  return valid;
}

}  // namespace

int bufmap_range_contains(const bufmap_range* range, const bufmap_tag* tag) {
  if (range == nullptr || tag == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const bufmap::Range pages(*range);
  return pages.valid() ? int{pages.contains(*tag)} : BUFMAP_E_BAD_RANGE;
}

size_t bufmap_table_bytes(size_t capacity, size_t max_clients,
                          const bufmap_table_options* options) {
  const auto config = to_table_config(capacity, max_clients, options);
  return config ? bufmap::detail::to_bytes(Table::bytes(*config)) : 0;
}

int bufmap_table_create(void* memory, size_t bytes, size_t capacity, size_t max_clients,
                        const bufmap_table_options* options) {
  const auto config = to_table_config(capacity, max_clients, options);
  return to_code(config ? Table::create(to_memory(memory, bytes), *config).status()
                        : config.status());
}

int bufmap_table_create_in_zeros(void* memory, size_t bytes, size_t capacity, size_t max_clients,
                                 const bufmap_table_options* options) {
  const auto config = to_table_config(capacity, max_clients, options);
  return to_code(config ? Table::create_in_zeros(to_memory(memory, bytes), *config).status()
                        : config.status());
}

int bufmap_table_place(bufmap_segment* segment, const char* name, size_t capacity,
                       size_t max_clients, const bufmap_table_options* options, void** memory,
                       size_t* bytes) {
  const auto config = to_table_config(capacity, max_clients, options);
  return bufmap::detail::place_memory<Table>(segment, name, config, memory, bytes);
}

int bufmap_attach(void* memory, size_t bytes, bufmap_client** client) {
  return bufmap::detail::new_handle(client, [&] {
    const auto table = open_table(memory, bytes);
    return table ? table->attach() : table.status();
  });
}

void bufmap_detach(bufmap_client* client) { bufmap::detail::destroy_private(client); }

int32_t bufmap_lookup(bufmap_client* client, const bufmap_tag* tag) {
  if (client == nullptr || tag == nullptr) [[unlikely]] {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return client->core().lookup(*tag);
}

void bufmap_lookup_batch(bufmap_client* client, const bufmap_tag* tags, size_t count,
                         int32_t* buffers) {
  if (check_batch(client, tags, count, buffers)) [[likely]] {
    client->core().lookup_batch(tags, count, buffers);
  }
}

int32_t bufmap_lookup_hint(bufmap_client* client, const bufmap_tag* tag) {
  if (client == nullptr || tag == nullptr) [[unlikely]] {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return bufmap::detail::lookup_hint(client->core().table, *tag);
}

void bufmap_lookup_hint_batch(bufmap_client* client, const bufmap_tag* tags, size_t count,
                              int32_t* buffers) {
  if (check_batch(client, tags, count, buffers)) [[likely]] {
    bufmap::detail::lookup_hint_batch(client->core().table, tags, count, buffers);
  }
}

int32_t bufmap_insert(bufmap_client* client, const bufmap_tag* tag, int32_t buffer) {
  if (client == nullptr || tag == nullptr) [[unlikely]] {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return client->core().insert(*tag, buffer);
}

int32_t bufmap_replace(bufmap_client* client, const bufmap_tag* tag, int32_t expected,
                       int32_t desired) {
  if (client == nullptr || tag == nullptr) [[unlikely]] {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return client->core().replace(*tag, expected, desired);
}

int32_t bufmap_erase(bufmap_client* client, const bufmap_tag* tag) {
  if (client == nullptr || tag == nullptr) [[unlikely]] {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return client->core().erase(*tag, bufmap::detail::TableClient::kAnyBuffer);
}

int32_t bufmap_erase_if(bufmap_client* client, const bufmap_tag* tag, int32_t buffer) {
  if (client == nullptr || tag == nullptr) [[unlikely]] {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return buffer < 0 ? BUFMAP_E_NEGATIVE_ID : client->core().erase(*tag, buffer);
}

int bufmap_visit(bufmap_client* client, bufmap_visitor visitor, void* context) {
  if (client == nullptr || visitor == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  return client->core().visit(visitor, context);
}

int64_t bufmap_erase_range(bufmap_client* client, const bufmap_range* range) {
  if (client == nullptr || range == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const auto erased = client->client.erase_range(bufmap::Range(*range));
  return erased ? static_cast<int64_t>(*erased) : to_code(erased.status());
}

int bufmap_table_get_stats(const void* memory, size_t bytes, bufmap_table_stats* stats) {
  if (stats == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const auto table = open_table(memory, bytes);
  if (table) {
    *stats = table->stats();
  }
  return to_code(table.status());
}

int bufmap_table_check(const void* memory, size_t bytes, const char** problem) {
  const auto table = open_table(memory, bytes);
  if (!table && problem != nullptr) {
    *problem = bufmap::message(table.status());
  }
  return to_code(table ? table->check(problem) : table.status());
}

int bufmap_table_recover(void* memory, size_t bytes) {
  const auto table = open_table(memory, bytes);
  return table ? static_cast<int>(table->recover()) : to_code(table.status());
}
