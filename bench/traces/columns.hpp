// What the columns of a trace of page references mean. docs/traces.md is the user's account.
#pragma once

#include "traces/csv.hpp"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bufmap::bench {

class Columns {
 public:
  enum class Kind : std::uint8_t {
    key,     // Text that says which relation, disk or object the pages belong to.
    page,    // Where the request starts: in pages,
    offset,  // in bytes,
    sector,  // or in sectors of 512 bytes.
    pages,   // How long it is: in pages,
    bytes,   // or in bytes.
    op,      // A read or a write. Anything else is refused.
    skip,
  };

  // From a list such as "skip,key,offset,bytes". A last name of "..." allows further columns.
  // Throws TraceError for an unknown name, or for columns that do not give pages in one way.
  explicit Columns(std::string_view names);

  // Throws TraceError, which names the option that settles it, unless every name is understood.
  static Columns of_header(const Cells& header, std::uint32_t line);
  // Whether a header could have this cell.
  static bool is_name(std::string_view cell);

  const std::vector<Kind>& kinds() const noexcept { return kinds_; }
  bool has(Kind kind) const noexcept;
  bool allows_more() const noexcept { return allows_more_; }
  std::string names() const;

 private:
  std::vector<Kind> kinds_;
  bool allows_more_ = false;
};

// A published form of trace that has no header.
struct TraceFormat {
  const char* name;
  const char* columns;
};
inline constexpr TraceFormat kOracleGeneral = {"oracleGeneral", "skip,key,bytes,skip"};
inline constexpr TraceFormat kMsr = {"msr", "skip,key,key,op,offset,bytes,skip"};
inline constexpr TraceFormat kSpc = {"spc", "key,sector,bytes,op,..."};
inline constexpr TraceFormat kTraceFormats[] = {
    {"lis", "page,pages,..."}, kMsr, kOracleGeneral, kSpc};

// Null if there is none. Letter case does not matter.
const TraceFormat* find_format(std::string_view name) noexcept;

}  // namespace bufmap::bench
