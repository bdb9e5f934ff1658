// A Bloom filter of clients. Its 19 bits fit the field of a descriptor that names the writer.
//
// Clients stand in squares of eight by eight, each a word of the active bits. The filter has a bit
// for each column, each row, and each square modulo three. So a filter of one client passes only
// those whose numbers differ from its own by a multiple of 192.
#pragma once

#include <bufmap/detail/sync/hazard_slots.hpp>

#include <bit>
#include <cstdint>

namespace bufmap::detail::pool::client_filter {

inline constexpr std::uint32_t kFirstRow = 8, kFirstSquare = 16, kSquares = 3;
inline constexpr std::uint32_t kEveryone = (1 << (kFirstSquare + kSquares)) - 1;

constexpr std::uint32_t of(std::uint32_t client) noexcept {
  return 1U << client % 8 | 1U << (kFirstRow + client / 8 % 8) |
         1U << (kFirstSquare + client / 64 % kSquares);
}

// Whether `holds(client)` for each active client that passes.
template <class Holds>
bool all_passing(std::uint32_t filter, const HazardSlots& clients, Holds holds) noexcept {
  std::uint64_t in_square = 0;
  for (std::uint32_t rows = filter >> kFirstRow & 0xFF; rows != 0; rows &= rows - 1) {
    in_square |= std::uint64_t{filter & 0xFF} << 8 * std::countr_zero(rows);
  }
  for (std::uint32_t squares = filter >> kFirstSquare; squares != 0; squares &= squares - 1) {
    for (auto square = static_cast<std::uint32_t>(std::countr_zero(squares));
         square * 64 < clients.count(); square += kSquares) {
      if (!clients.all_active(square, in_square, holds)) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace bufmap::detail::pool::client_filter
