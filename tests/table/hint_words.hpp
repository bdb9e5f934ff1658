// A look inside a table's hint array.
#pragma once

#include <bufmap/table.hpp>

#include <cstddef>
#include <span>

namespace bufmap::test {

// Counts the words that are in use. `memory` starts with a table of the current layout.
inline std::size_t hint_words(Memory memory, const Table::Config& config) {
  using detail::WordSet;
  const Memory array =
      memory.first(*Table::bytes(config)).last(detail::HintArray::bytes(config.capacity));
  std::size_t count = 0;
  for (const WordSet& set :
       std::span(reinterpret_cast<WordSet*>(array.data()), array.size() / sizeof(WordSet))) {
    for (const auto& word : set.words) {
      count += word.load(detail::relaxed) != 0 ? 1U : 0U;
    }
  }
  return count;
}

}  // namespace bufmap::test
