// A trace: the calls that a server made to its buffer table, with the server's own answers.
// docs/traces.md gives the format, and describes the traces in this directory.
#pragma once

#include "traces/csv.hpp"

#include <bufmap/c/status.h>
#include <bufmap/tag.hpp>

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace bufmap::bench {

enum class Op : std::uint8_t { lookup, insert, erase };

struct Call {
  Tag tag;
  BufferId buffer;  // What an insert maps the tag to; otherwise BUFMAP_NONE.
  BufferId result;  // What the tag mapped to before the call, or BUFMAP_NONE.
  Op op;
  std::uint32_t line = 0;

  bool adds() const noexcept { return op == Op::insert && result == BUFMAP_NONE; }
  bool removes() const noexcept { return op == Op::erase && result != BUFMAP_NONE; }
};

// Its message names the cause, and the line if there is one.
class TraceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  TraceError(std::uint32_t line, const std::string& cause)
      : std::runtime_error("line " + std::to_string(line) + ": " + cause) {}
};

inline constexpr std::size_t kMaxTraceBytes = INT32_MAX;  // Once decompressed.

// Whether a header's cell names one of the calls' columns, and whether a header has them all.
bool names_call_column(std::string_view cell) noexcept;
bool lists_calls(const CsvTable& table) noexcept;

// Throws TraceError unless each row is well formed, and each result is the one that follows from
// the rows before it.
std::vector<Call> calls_in(CsvTable& table);

// Likewise for text, which may be compressed.
std::vector<Call> parse_trace(std::string_view bytes, std::size_t max_bytes = kMaxTraceBytes);

// Likewise for a file, whose name the error then starts with.
std::vector<Call> read_trace(const std::string& path);

// Deals the tags out in turn to at most `parts` lists of calls, which can then be replayed side by
// side with the same answers. Each list ends by erasing what it left, so it can also be repeated.
std::vector<std::vector<Call>> split_by_tag(const std::vector<Call>& calls, std::size_t parts);

// The most entries that `calls` have in the table at once.
std::size_t peak_entries(const std::vector<Call>& calls) noexcept;

}  // namespace bufmap::bench
