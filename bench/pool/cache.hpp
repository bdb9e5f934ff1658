// What the pool suite asks of a page cache, and the list of those that it measures.
#pragma once

#include "harness/memory.hpp"
#include "harness/point.hpp"
#include "harness/random.hpp"

#include <bufmap/c/storage.h>
#include <bufmap/tag.hpp>

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

namespace bufmap::bench::pool {

// Pages are numbered, and each starts with its number. The blocks are scrambled, since a
// multiplicative hash spreads consecutive ones more evenly than any real working set.
inline Tag tag_of(std::uint32_t page) noexcept {
  const std::uint32_t product = page * 0x9E3779B1;
  return {1663, 5, 16384 + page % 8, 0, product ^ product >> 16};
}
inline std::uint32_t number_of(const Tag& tag) noexcept {
  return (tag.block ^ tag.block >> 16) * 0x0E8B2F51;  // The inverse of the multiplier.
}
inline std::uint32_t number_in(const void* page) noexcept {
  std::uint32_t number = 0;
  std::memcpy(&number, page, sizeof number);
  return number;
}
// What a write does: it counts in the second word, and returns the page's number.
inline std::uint32_t change_page(void* page) noexcept {
  ++static_cast<std::uint32_t*>(page)[1];
  return number_in(page);
}
inline constexpr std::uint32_t kNoPage = UINT32_MAX;  // What a failed read gives.

// Stands in for I/O: it writes only the page's number, and counts the miss.
void load_page(std::uint32_t number, void* page, std::uint64_t& misses) noexcept;

// A storage on load_page(). A write only checks that the page is its tag's.
bufmap_storage numbered_storage(std::size_t page_size, std::uint64_t& misses) noexcept;

enum class Load { dependent, independent, zipf, hot, evicting, steady_uniform, steady_skewed };

// A request is a page's number. In the steady loads it may have this added.
inline constexpr std::uint32_t kWrite = 1U << 31;

inline constexpr unsigned kDraws = 512;  // Requests drawn at a time. They fit in the L1 cache.

// One round's requests.
struct Work {
  void draw(Random& source, std::span<std::uint32_t, kDraws> requests) const noexcept;

  Load load;
  std::uint32_t pages;                  // Requests are for the pages below this.
  std::span<const std::uint32_t> zipf;  // The sequence, for Load::zipf and Load::evicting.
  std::uint64_t seed;
};

struct Shape {
  std::uint32_t buffers;
  std::uint32_t page_size;
  unsigned max_clients;
  Mapping::Kind memory;
  std::uint32_t pages = 0;  // A contender with no table can hold only the pages below this.
};

// How a client asks for a page. Only bufmap has more than the first.
enum class Access { pinned, optimistic, last_seen, batch };

class Cache {
 public:
  virtual ~Cache() = default;

  // Makes the requests in order, as one client, and returns the misses. Throws on a wrong page.
  virtual std::uint64_t replay(std::span<const std::uint32_t> pages) = 0;

  // The same through a ring of buffers, which only bufmap has.
  virtual std::uint64_t replay_in_ring(std::span<const std::uint32_t> pages) {
    return replay(pages);
  }

  // Runs before each round, untimed.
  virtual void prepare(Access /*access*/) {}

  // One client's part in a round. It adds to the counter "misses".
  virtual void run(const Work& work, Access access, Client& client) = 0;
};

struct ContenderSpec {
  // A further contender, which uses the same cache in another way.
  struct Variant {
    const char* name;
    Access access;
  };

  const char* name;
  Role role;
  std::unique_ptr<Cache> (*make)(const Shape& shape);
  bool has_table = true;
  bool writes = false;  // Whether it locks pages for writing, and writes them back.
  bool serves_processes = true;
  std::vector<Variant> variants{};
};

// A contender's source file defines one of these, so linking the file is all that it takes.
struct Registration {
  explicit Registration(ContenderSpec spec);
};

// In the order of their roles, and then of their names, but those with no table last.
const std::vector<ContenderSpec>& contenders();

}  // namespace bufmap::bench::pool
