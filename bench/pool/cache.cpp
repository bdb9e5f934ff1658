#include "pool/cache.hpp"

#include <algorithm>
#include <string_view>
#include <tuple>

namespace bufmap::bench::pool {
namespace {

std::vector<ContenderSpec>& registered() {
  static std::vector<ContenderSpec> all;
  return all;
}

}  // namespace

void load_page(std::uint32_t number, void* page, std::uint64_t& misses) noexcept {
  std::memcpy(page, &number, sizeof number);
  ++misses;
}

bufmap_storage numbered_storage(std::size_t page_size, std::uint64_t& misses) noexcept {
  bufmap_storage storage{};
  storage.context = &misses;
  storage.page_size = page_size;
  storage.read = [](void* context, const Tag* tag, void* page) -> int {
    load_page(number_of(*tag), page, *static_cast<std::uint64_t*>(context));
    return BUFMAP_OK;
  };
  storage.write = [](void*, const Tag* tag, const void* page) -> int {
    return number_in(page) == number_of(*tag) ? BUFMAP_OK : BUFMAP_E_WRITE_FAILED;
  };
  storage.size = [](void*, const Tag*, std::uint32_t*) -> int { return BUFMAP_E_READ_FAILED; };
  storage.drop = [](void*, const bufmap_range*) -> int { return BUFMAP_E_WRITE_FAILED; };
  storage.sync = [](void*) -> int { return BUFMAP_OK; };
  return storage;
}

void Work::draw(Random& source, std::span<std::uint32_t, kDraws> requests) const noexcept {
  if (load == Load::zipf || load == Load::evicting) {
    const std::uint32_t start = source.below(static_cast<std::uint32_t>(zipf.size() - kDraws));
    std::ranges::copy(zipf.subspan(start, kDraws), requests.begin());
  } else if (load == Load::hot) {
    // Another page each round, so that no cache is judged by one lucky place.
    std::ranges::fill(requests, Random(seed).below(pages));
  } else if (load == Load::steady_uniform || load == Load::steady_skewed) {
    // Three in four go to the first fifth, which also gets its share of the rest.
    const std::uint32_t favoured = load == Load::steady_skewed ? pages / 5 : pages;
    for (std::uint32_t& request : requests) {
      const std::uint32_t kind = source.below(40);
      request = source.below(kind % 4 == 0 ? pages : favoured) + (kind < 4 ? kWrite : 0);
    }
  } else {
    std::ranges::generate(requests, [&] { return source.below(pages); });
  }
}

Registration::Registration(ContenderSpec spec) {
  registered().push_back(std::move(spec));
  std::ranges::sort(registered(), {}, [](const ContenderSpec& one) {
    return std::tuple(one.role, !one.has_table, std::string_view(one.name));
  });
}

const std::vector<ContenderSpec>& contenders() { return registered(); }

}  // namespace bufmap::bench::pool
