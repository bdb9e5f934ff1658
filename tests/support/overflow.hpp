// Clients whose keys collide in a pool's overflow.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "pool/overflow.hpp"

namespace bufmap::test {

// One from each half of so many clients, whose pins of buffer 0 have the same home.
inline std::optional<std::pair<std::uint32_t, std::uint32_t>> colliding_clients(
    const detail::pool::Overflow& table, std::uint32_t clients) {
  for (std::uint32_t high = clients - 1; high >= clients / 2; --high) {
    for (std::uint32_t low = 0; low < clients / 2; ++low) {
      if (&table.home(low, 0) == &table.home(high, 0)) {
        return std::pair(low, high);
      }
    }
  }
  return std::nullopt;
}

}  // namespace bufmap::test
