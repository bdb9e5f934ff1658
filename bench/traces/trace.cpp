#include "traces/trace.hpp"

#include "traces/decode.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <unordered_map>

namespace bufmap::bench {
namespace {

enum Column { kOp, kTablespace, kDatabase, kRelation, kFork, kBlock, kBuffer, kResult, kColumns };
constexpr std::array<std::string_view, kColumns> kColumnNames = {
    "op", "tablespace", "database", "relation", "fork", "block", "buffer", "result"};

struct TagBytesHash {
  std::size_t operator()(const Tag& tag) const noexcept {
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(&tag), sizeof tag});
  }
};
template <class T>
using TagMap = std::unordered_map<Tag, T, TagBytesHash>;

// Where each column is.
using Header = std::array<std::size_t, kColumns>;

Header header_of(const CsvTable& table) {
  const Cells& cells = table.header();
  Header header{};
  std::string lacking;
  for (std::size_t column = 0; column < kColumns; ++column) {
    const std::string_view name = kColumnNames[column];
    const auto has_name = [&](std::string_view cell) { return spells(cell, name); };
    if (std::ranges::count_if(cells, has_name) > 1) {
      throw TraceError(table.header_line(),
                       "the header has " + in_quotes(name) + " more than once");
    }
    header[column] =
        static_cast<std::size_t>(std::ranges::find_if(cells, has_name) - cells.begin());
    if (header[column] == cells.size()) {
      lacking += (lacking.empty() ? "" : ", ") + std::string(name);
    }
  }
  if (cells.empty()) {
    throw TraceError("no header in the first " + std::to_string(CsvTable::kLinesSearched) +
                     " lines; it must name the columns " + lacking);
  }
  if (!lacking.empty()) {
    throw TraceError(table.header_line(), "the header lacks: " + lacking);
  }
  return header;
}

class Row {
 public:
  Row(const Header& header, const Cells& cells, std::uint32_t line) noexcept
      : header_(header), cells_(cells), line_(line) {}

  Call call() const {
    const Op operation = op();
    const Tag tag{number<std::uint32_t>(kTablespace), number<std::uint32_t>(kDatabase),
                  number<std::uint32_t>(kRelation), number<std::int32_t>(kFork),
                  number<std::uint32_t>(kBlock)};
    const BufferId buffer = operation == Op::insert ? number<BufferId>(kBuffer, 0) : BUFMAP_NONE;
    return {tag, buffer, number<BufferId>(kResult, BUFMAP_NONE), operation, line_};
  }

 private:
  std::string_view cell(Column column) const noexcept {
    const std::size_t index = header_[column];
    return index < cells_.size() ? cells_[index] : std::string_view();
  }

  [[noreturn]] void reject(Column column, const std::string& wanted) const {
    const std::string found = cell(column).empty() ? "empty" : in_quotes(cell(column));
    throw TraceError(line_,
                     std::string(kColumnNames[column]) + " is " + found + "; it must be " + wanted);
  }

  Op op() const {
    for (const auto& [name, value] :
         {std::pair("lookup", Op::lookup), {"insert", Op::insert}, {"erase", Op::erase}}) {
      if (spells(cell(kOp), name)) {
        return value;
      }
    }
    reject(kOp, "lookup, insert or erase");
  }

  template <class T>
  T number(Column column, T min = std::numeric_limits<T>::min()) const {
    const std::optional<WholeNumber> found = whole_number(cell(column));
    const bool fits = found && found->magnitude <= std::numeric_limits<std::uint32_t>::max();
    const auto magnitude = static_cast<std::int64_t>(fits ? found->magnitude : 0);
    const std::int64_t value = fits && found->negative ? -magnitude : magnitude;
    if (!fits || value < min || value > std::numeric_limits<T>::max()) {
      reject(column, "a whole number from " + std::to_string(min) + " to " +
                         std::to_string(std::numeric_limits<T>::max()) + ", in plain digits");
    }
    return static_cast<T>(value);
  }

  const Header& header_;
  const Cells& cells_;
  std::uint32_t line_;
};

// Checks that each result follows from the rows before it, so that a wrong answer in a replay is
// the table's fault.
void check_results(const std::vector<Call>& calls) {
  TagMap<const Call*> inserts;
  for (const Call& call : calls) {
    const auto found = inserts.find(call.tag);
    if (found == inserts.end() ? call.result != BUFMAP_NONE
                               : call.result != found->second->buffer) {
      const std::string truth =
          found == inserts.end()
              ? "the tag is not in the table; a trace starts from an empty one"
              : "line " + std::to_string(found->second->line) + " mapped the tag to " +
                    std::to_string(found->second->buffer);
      throw TraceError(call.line, "result is " + std::to_string(call.result) + ", but " + truth);
    }
    if (call.adds()) {
      inserts.emplace(call.tag, &call);
    } else if (call.removes()) {
      inserts.erase(found);
    }
  }
}

}  // namespace

bool names_call_column(std::string_view cell) noexcept {
  return std::ranges::any_of(kColumnNames, [&](auto name) { return spells(cell, name); });
}

bool lists_calls(const CsvTable& table) noexcept {
  return std::ranges::count_if(table.header(), names_call_column) >= kColumns;
}

std::vector<Call> calls_in(CsvTable& table) {
  const Header header = header_of(table);
  std::vector<Call> calls;
  while (table.next_row()) {
    calls.push_back(Row(header, table.row(), table.line()).call());
  }
  if (calls.empty()) {
    throw TraceError(table.header_line(), "no rows follow the header");
  }
  check_results(calls);
  return calls;
}

std::vector<Call> parse_trace(std::string_view bytes, std::size_t max_bytes) {
  const std::string text = to_text(decompress(bytes, max_bytes));
  CsvTable table(text, names_call_column);
  return calls_in(table);
}

std::vector<Call> read_trace(const std::string& path) {
  try {
    return parse_trace(read_file(path, kMaxTraceBytes));
  } catch (const TraceError& error) {
    throw TraceError(path + ": " + error.what());
  }
}

std::vector<std::vector<Call>> split_by_tag(const std::vector<Call>& calls, std::size_t parts) {
  struct Page {
    std::size_t part;
    BufferId buffer = BUFMAP_NONE;
  };
  TagMap<Page> pages;
  std::vector<std::vector<Call>> lists(parts);
  for (const Call& call : calls) {
    Page& page = pages.try_emplace(call.tag, Page{pages.size() % parts}).first->second;
    lists[page.part].push_back(call);
    if (call.adds() || call.removes()) {
      page.buffer = call.buffer;
    }
  }
  for (const auto& [tag, page] : pages) {
    if (page.buffer != BUFMAP_NONE) {
      lists[page.part].push_back({tag, BUFMAP_NONE, page.buffer, Op::erase});
    }
  }
  lists.resize(std::min(parts, pages.size()));
  return lists;
}

std::size_t peak_entries(const std::vector<Call>& calls) noexcept {
  std::size_t entries = 0;
  std::size_t peak = 0;
  for (const Call& call : calls) {
    entries = entries + call.adds() - call.removes();
    peak = std::max(peak, entries);
  }
  return peak;
}

}  // namespace bufmap::bench
