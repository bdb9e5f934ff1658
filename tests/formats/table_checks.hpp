// What a stored table must do, whatever its layout.
#pragma once

#include <bufmap/segment.hpp>
#include <bufmap/table.hpp>

#include <vector>

namespace bufmap::test::sample {

struct Entry {
  Tag tag;
  BufferId id;
};
using Entries = std::vector<Entry>;

// `table` is the segment's region "table", and should hold `stored`. This fills it, replaces every
// id and then every entry, and empties it, with all its answers checked after each step.
void expect_working_table(const Segment& segment, const Table& table, const Table::Config& config,
                          Entries stored);

}  // namespace bufmap::test::sample
