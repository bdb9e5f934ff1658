// The pages that a program asked for, in order. docs/traces.md gives the formats.
#pragma once

#include "traces/columns.hpp"
#include "traces/trace.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bufmap::bench {

// The pages are renumbered from 0, in the order of their first reference.
struct References {
  std::vector<std::uint32_t> pages;
  std::uint32_t distinct = 0;
  std::string read_as{};  // For the user to check: what the columns were taken to mean.
};

// The columns are the first of these that there is: `columns`, those of `format`, those that the
// header names, those of the format that the file's name gives, and one of page numbers.
struct ReferenceOptions {
  const TraceFormat* format = nullptr;
  std::optional<Columns> columns{};
  std::uint32_t page_bytes = 8192;  // For the columns that count bytes or sectors.
  std::size_t max_bytes = kMaxTraceBytes;
  std::size_t max_references = std::size_t{1} << 28;
};

// `bytes` are those of a file with that name. Throws TraceError, which names the line.
References parse_references(std::string_view bytes, const ReferenceOptions& options = {},
                            std::string_view file_name = "");

// Likewise for a file, whose path the error then starts with.
References read_references(const std::string& path, const ReferenceOptions& options = {});

}  // namespace bufmap::bench
