// A look inside a table's hint array.
#pragma once

#include <bufmap/table.hpp>

#include <cstddef>
#include <cstdint>

namespace bufmap::test {

struct HintCensus {
  std::size_t words = 0;
  int overflows = 0;  // A set's count is taken as signed.

  friend bool operator==(const HintCensus&, const HintCensus&) = default;
};

// `memory` starts with a table of the current layout.
inline HintCensus hint_census(Memory memory, const Table::Config& config) {
  using detail::HintArray;
  HintArray::Flag unused{};
  const Memory array = memory.first(*Table::bytes(config)).last(HintArray::bytes(config.capacity));
  const HintArray hints(unused, array.data(), config.capacity);
  HintCensus census;
  for (const detail::WordSet& set : hints.sets()) {
    census.overflows += static_cast<std::int8_t>(hints.overflows(set).load(detail::relaxed));
    for (const auto& word : set.words) {
      census.words += word.load(detail::relaxed) != 0 ? 1U : 0U;
    }
  }
  return census;
}

}  // namespace bufmap::test
