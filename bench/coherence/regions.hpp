// Names for the parts of the two tables.
#pragma once

#include "coherence/workload.hpp"
#include "harness/memory.hpp"
#include "table/bare_table.hpp"
#include "table/layout.hpp"

#include <bufmap/table.hpp>

#include <vector>

namespace bufmap::bench::coherence {

// `memory` is exactly a table's.
inline std::vector<Region> table_regions(Memory memory) {
  const std::size_t stride = sizeof(detail::Bucket);
  const Table table = require(Table::open(memory), "the table");
  const std::size_t hints_at = *detail::BareTable::bytes(table.config());
  const Memory buckets = memory.first(hints_at).last(table.stats().buckets * stride);
  return {{"table header", memory.data(), sizeof(detail::TableHeader)},
          {"bucket", buckets.data(), buckets.size(), stride},
          {"hint set", memory.data() + hints_at, memory.size() - hints_at, sizeof(detail::WordSet)},
          {"table client slots", memory.data(), memory.size()}};
}

// The header and each lock take a line, and a free list takes three words.
inline std::vector<Region> partitioned_regions(Memory memory, std::size_t partitions = 128,
                                               std::size_t free_lists = 32) {
  const Memory locks = memory.subspan(detail::kLineBytes, partitions * detail::kLineBytes);
  return {{"partition lock", locks.data(), locks.size(), detail::kLineBytes},
          {"free list", locks.data() + locks.size(), free_lists * 24, 24},
          {"chains", memory.data(), memory.size()}};
}

}  // namespace bufmap::bench::coherence
