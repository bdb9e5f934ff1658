// Two contenders that need no table, since a page's number gives its address.
#include "pool/readers.hpp"
#include "pool/virtual_array.hpp"

namespace bufmap::bench::pool {
namespace {

struct PlainArray {
  explicit PlainArray(const Shape& shape)
      : page_size(shape.page_size), pages(shape.pages * page_size, shape.memory) {
    std::uint64_t misses = 0;
    for (std::uint32_t page = 0; page < shape.pages; ++page) {
      load_page(page, &pages.span()[page * page_size], misses);
    }
  }

  std::size_t page_size;
  Mapping pages;
};

// The page's own cache miss, and nothing else.
struct FloorReader {
  explicit FloorReader(const PlainArray& array)
      : pages(array.pages.span().data()), page_size(array.page_size) {}

  std::uint32_t read(std::uint32_t page) const { return number_in(pages + page * page_size); }

  const std::byte* pages;
  std::size_t page_size;
  std::uint64_t misses = 0;
};

// It is its own storage, which does what numbered_storage() does.
struct ArrayReader {
  explicit ArrayReader(const VirtualArray& array) : client(array, *this) {}

  std::uint32_t read(std::uint32_t page) {
    return client.with_shared(page, [](const std::byte* data) { return number_in(data); });
  }
  std::uint32_t write(std::uint32_t page) { return change_page(client.lock(page).data()); }

  void load(std::uint32_t page, std::byte* data) { load_page(page, data, misses); }
  static void store(std::uint32_t /*page*/, const std::byte* /*data*/) {}

  VirtualArray::Client<ArrayReader> client;
  std::uint64_t misses = 0;
};

const Registration kFloor({.name = "floor",
                           .role = Role::reference,
                           .make = make_cache<CacheOf<PlainArray, FloorReader>>,
                           .has_table = false});
const Registration kArray({.name = "array",
                           .role = Role::baseline,
                           .make = make_cache<CacheOf<VirtualArray, ArrayReader>>,
                           .has_table = false,
                           .writes = true});

}  // namespace
}  // namespace bufmap::bench::pool
