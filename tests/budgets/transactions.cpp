// The proc array's calls, among 64 running transactions, and the SLRU's hits.
#include <bufmap/procarray.hpp>
#include <bufmap/slru.hpp>

#include <string>
#include <vector>

#include "count.hpp"

namespace bufmap::budgets {
namespace {

class BackendInC {
 public:
  static constexpr const char* kApi = "C";

  explicit BackendInC(const Placed<ProcArray>& array) {
    succeed(bufmap_procarray_join(array.memory.data(), array.memory.size(), nullptr, 0, &client_));
    succeed(bufmap_snapshot_create(&snapshot_));
  }
  BackendInC(const BackendInC&) = delete;
  BackendInC& operator=(const BackendInC&) = delete;
  ~BackendInC() {
    bufmap_snapshot_destroy(snapshot_);
    bufmap_procarray_leave(client_);
  }

  void begin() { succeed(bufmap_procarray_begin(client_, 0)); }
  void assign_xid() {
    Xid xid;
    succeed(bufmap_procarray_assign_xid(client_, &xid));
  }
  void commit() { succeed(bufmap_procarray_commit(client_)); }
  void take_snapshot() { succeed(bufmap_procarray_take_snapshot(client_, snapshot_)); }
  int is_running(Xid xid) { return bufmap_procarray_is_running(client_, snapshot_, xid); }

 private:
  bufmap_procarray_client* client_ = nullptr;
  bufmap_snapshot* snapshot_ = nullptr;
};

class BackendInCpp {
 public:
  static constexpr const char* kApi = "C++";

  explicit BackendInCpp(const Placed<ProcArray>& array) : client_(*array.handle.join()) {}

  void begin() { succeed(client_.begin()); }
  void assign_xid() { succeed(client_.assign_xid().status()); }
  void commit() { succeed(client_.commit()); }
  void take_snapshot() { succeed(client_.take_snapshot(snapshot_)); }
  int is_running(Xid xid) { return *client_.is_running(snapshot_, xid) ? 1 : 0; }

 private:
  ProcArray::Client client_;
  Snapshot snapshot_;
};

template <class Api>
void count_procarray() {
  constexpr std::size_t kRunning = 64;
  const Placed<ProcArray> array({.max_clients = 2 * kRunning});
  Api backend(array);
  const auto commit = [&backend](std::size_t) {
    backend.begin();
    backend.assign_xid();
    backend.commit();
  };
  commit(0);
  const Xid oldest = array.handle.next_xid();
  std::vector<BackendInCpp> others;
  for (std::size_t i = 0; i < kRunning; ++i) {
    others.emplace_back(array).begin();
    others.back().assign_xid();
  }

  count_warm("xid and commit", Api::kApi, commit);
  count_warm("fresh snapshot, xid and commit", Api::kApi, [&backend](std::size_t) {
    backend.begin();
    backend.take_snapshot();
    backend.assign_xid();
    backend.commit();
  });
  count_warm("reused snapshot and commit", Api::kApi, [&backend](std::size_t) {
    backend.begin();
    backend.take_snapshot();
    backend.commit();
  });
  backend.begin();
  backend.take_snapshot();
  count("visibility, before xmin", Api::kApi,
        [&backend, oldest](std::size_t) { expect(backend.is_running(oldest - 1) == 0); });
  count("visibility, searched", Api::kApi, [&backend, oldest](std::size_t i) {
    expect(backend.is_running(oldest + kRunning + i) == 0);
  });
}

// A page's first byte is its number. The pages fill the cache, so hits are at every place in a
// bank.
constexpr std::size_t kSlruPages = 32;

void fill(const Slru& slru) {
  Slru::Client client = *slru.attach();
  for (std::size_t page = 0; page < kSlruPages; ++page) {
    client.zero(page)->data()[0] = static_cast<std::byte>(page);
  }
}

void count_slru_in_c(Memory memory) {
  bufmap_slru_client* client = nullptr;
  succeed(bufmap_slru_attach(memory.data(), memory.size(), nullptr, nullptr, &client));
  count_warm("SLRU read", "C", [client](std::size_t i) {
    std::uint8_t byte;
    succeed(bufmap_slru_read(client, i % kSlruPages, 0, &byte, 1));
    expect(byte == i % kSlruPages);
  });
  count_warm("SLRU shared hold", "C", [client](std::size_t i) {
    const void* data;
    succeed(bufmap_slru_read_shared(client, i % kSlruPages, &data));
    expect(*static_cast<const std::uint8_t*>(data) == i % kSlruPages);
    bufmap_slru_release(client);
  });
  count_warm("SLRU write", "C", [client](std::size_t i) {
    void* data;
    succeed(bufmap_slru_read_exclusive(client, i % kSlruPages, &data));
    succeed(bufmap_slru_mark_dirty(client, 0));
    bufmap_slru_release(client);
  });
  bufmap_slru_detach(client);
}

void count_slru_in_cpp(const Slru& slru) {
  Slru::Client client = *slru.attach();
  count_warm("SLRU read", "C++", [&client](std::size_t i) {
    std::byte byte;
    succeed(client.read(i % kSlruPages, 0, {&byte, 1}));
    expect(byte == static_cast<std::byte>(i % kSlruPages));
  });
  count_warm("SLRU shared hold", "C++", [&client](std::size_t i) {
    expect(client.read_shared(i % kSlruPages)->data()[0] == static_cast<std::byte>(i % kSlruPages));
  });
  count_warm("SLRU write", "C++",
             [&client](std::size_t i) { client.read_exclusive(i % kSlruPages)->mark_dirty(); });
}

}  // namespace

void count_transactions(const char* directory) {
  count_procarray<BackendInC>();
  count_procarray<BackendInCpp>();

  const std::string path = std::string(directory) + "/slru";
  const Placed<Slru> slru({.directory = path.c_str(), .buffers = kSlruPages});
  fill(slru.handle);
  count_slru_in_c(slru.memory);
  count_slru_in_cpp(slru.handle);
}

}  // namespace bufmap::budgets
