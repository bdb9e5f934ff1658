#include <bufmap/c/slru.h>
#include <bufmap/slru.hpp>

#include "c_api/methods.hpp"
#include "c_api/segment.hpp"
#include "slru/client.hpp"

using bufmap::Result;
using bufmap::Slru;
using bufmap::Status;
using namespace bufmap::detail;

// The core knows which page it holds, so C needs no object for the hold.
struct bufmap_slru_client {
  SlruClient& core() const { return *client.state_; }

  Slru::Client client;
};

namespace {

Result<Slru::Config> to_slru_config(const char* directory, size_t buffers,
                                    const bufmap_slru_options* options) {
  const bufmap_slru_options given = options != nullptr ? *options : bufmap_slru_options{};
  if (!all_zero(given.reserved)) {
    return Status::bad_option;
  }
  const size_t page_size = given.page_size != 0 ? given.page_size : Slru::Config().page_size;
  return Slru::Config{directory, buffers, page_size, given.scratch != 0};
}

template <SlruClient::Access kAccess, class Data>
int hold_page(bufmap_slru_client* handle, uint64_t page, Data** data) {
  if (handle == nullptr || data == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  SlruClient& core = handle->core();
  const Status status = core.hold(page, kAccess);
  *data = status == Status::ok ? core.held_data().data() : nullptr;
  return to_code(status);
}

}  // namespace

size_t bufmap_slru_bytes(size_t buffers, const bufmap_slru_options* options) {
  const auto config = to_slru_config(nullptr, buffers, options);
  return config ? to_bytes(Slru::bytes(*config)) : 0;
}

int bufmap_slru_create(void* memory, size_t bytes, const char* directory, size_t buffers,
                       const bufmap_slru_options* options) {
  const auto config = to_slru_config(directory, buffers, options);
  return to_code(config ? Slru::create(to_memory(memory, bytes), *config).status()
                        : config.status());
}

int bufmap_slru_place(bufmap_segment* segment, const char* name, const char* directory,
                      size_t buffers, const bufmap_slru_options* options, void** memory,
                      size_t* bytes) {
  return place_memory<Slru>(segment, name, to_slru_config(directory, buffers, options), memory,
                            bytes);
}

int bufmap_slru_attach(void* memory, size_t bytes, bufmap_slru_log_hook flush_log, void* context,
                       bufmap_slru_client** client) {
  return new_handle(client, [&] {
    const auto slru = Slru::open(to_memory(memory, bytes));
    return slru ? slru->attach(flush_log, context) : slru.status();
  });
}

void bufmap_slru_detach(bufmap_slru_client* client) {
  bufmap_slru_release(client);
  destroy_private(client);
}

int bufmap_slru_read(bufmap_slru_client* client, uint64_t page, size_t offset, void* out,
                     size_t size) {
  return out == nullptr
             ? BUFMAP_E_NULL_ARGUMENT
             : call_client(client, &Slru::Client::read, page, offset, to_memory(out, size));
}

int bufmap_slru_read_shared(bufmap_slru_client* client, uint64_t page, const void** data) {
  return hold_page<SlruClient::Access::shared>(client, page, data);
}

int bufmap_slru_read_exclusive(bufmap_slru_client* client, uint64_t page, void** data) {
  return hold_page<SlruClient::Access::exclusive>(client, page, data);
}

int bufmap_slru_zero(bufmap_slru_client* client, uint64_t page, void** data) {
  return hold_page<SlruClient::Access::zeroed>(client, page, data);
}

int bufmap_slru_mark_dirty(bufmap_slru_client* client, uint64_t lsn) {
  if (client == nullptr || !client->core().holds_page_to_write()) {
    return client == nullptr ? BUFMAP_E_NULL_ARGUMENT : BUFMAP_E_PAGE_NOT_HELD;
  }
  return client->core().mark_dirty(lsn) ? BUFMAP_OK : BUFMAP_E_INHERITED;
}

void bufmap_slru_release(bufmap_slru_client* client) {
  if (client != nullptr && client->core().holds_page()) {
    client->core().release();
  }
}

int bufmap_slru_write_back(bufmap_slru_client* client, uint64_t page) {
  return call_client(client, &Slru::Client::write_back, page);
}

int bufmap_slru_flush(bufmap_slru_client* client) {
  return call_client(client, &Slru::Client::flush);
}

int bufmap_slru_truncate(bufmap_slru_client* client, uint64_t page) {
  return call_client(client, &Slru::Client::truncate, page);
}

int bufmap_slru_recover(bufmap_slru_client* client) {
  return call_client(client, &Slru::Client::recover);
}

int bufmap_slru_get_stats(const bufmap_slru_client* client, bufmap_slru_stats* stats) {
  return ask_client(stats, client, &Slru::Client::stats);
}
