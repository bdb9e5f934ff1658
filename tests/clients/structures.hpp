// Every structure that has clients, behind one interface.
#pragma once

#include <bufmap/hazard.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/procarray.hpp>
#include <bufmap/scalable_lwlock.hpp>
#include <bufmap/segment.hpp>
#include <bufmap/table.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <ostream>

#include "support/clients.hpp"
#include "support/fake_storage.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {

inline FakeStorage zero_storage(512, 100);

inline void reclaim_nothing(void* /*context*/, std::uint64_t /*object*/) {}

using AnyClient = std::shared_ptr<void>;

template <class Client>
Result<AnyClient> any_client(Result<Client> client) {
  if (!client) {
    return client.status();
  }
  return AnyClient(std::make_shared<Client>(std::move(*client)));
}

struct Structure {
  const char* name;
  // Places it in `segment`, unless it is there, and attaches.
  Result<AnyClient> (*attach)(Segment& segment, std::size_t max_clients);

  friend std::ostream& operator<<(std::ostream& out, const Structure& s) { return out << s.name; }
};

inline constexpr Structure kStructures[] = {
    {"table",
     [](Segment& segment, std::size_t clients) {
       return any_client(segment.place<Table>("it", {8, clients})->attach());
     }},
    {"hazard",
     [](Segment& segment, std::size_t clients) {
       return any_client(
           segment.place<HazardDomain>("it", {clients})->attach(reclaim_nothing, nullptr));
     }},
    {"lwlock",
     [](Segment& segment, std::size_t clients) {
       return any_client(segment.place<ScalableLWLock>("it", {clients})->attach());
     }},
    {"pool",
     [](Segment& segment, std::size_t clients) {
       return any_client(
           segment.place<BufferPool>("it", {8, clients, 512})->attach(make_storage(zero_storage)));
     }},
    {"procarray",
     [](Segment& segment, std::size_t clients) {
       return any_client(segment.place<ProcArray>("it", {.max_clients = clients})->join());
     }},
};

// A child that runs `body` and then stays, until it is killed. The constructor waits for `body`,
// whose result the child keeps.
class Resident : public Child {
 public:
  explicit Resident(const std::function<AnyClient()>& body)
      : Child([&] {
          const AnyClient kept = body();
          if (!testing::Test::HasFailure()) {
            raise(SIGSTOP);
          }
        }) {
    siginfo_t info{};
    waitid(P_PID, static_cast<id_t>(pid()), &info, WSTOPPED | WEXITED | WNOWAIT);
    EXPECT_EQ(info.si_code, CLD_STOPPED);
  }
};

}  // namespace bufmap::test
