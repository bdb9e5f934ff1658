#include "traces/references.hpp"

#include "traces/csv.hpp"
#include "traces/decode.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <unordered_map>
#include <utility>

namespace bufmap::bench {
namespace {

// Gives each page the next free number as it first appears.
class Numbering {
 public:
  explicit Numbering(std::size_t max_references) : max_references_(max_references) {}

  // Adds the pages from `first` to `last` of whatever `key` names.
  void add(const std::string& key, std::uint64_t first, std::uint64_t last, std::uint32_t line) {
    if (last - first >= max_references_ - references_.pages.size()) {
      throw TraceError(
          line, "there are more references than the limit of " + std::to_string(max_references_));
    }
    const std::size_t owner = owners_.try_emplace(key, owners_.size()).first->second;
    for (std::uint64_t i = 0; i <= last - first; ++i) {
      const auto next = static_cast<std::uint32_t>(numbers_.size());
      references_.pages.push_back(numbers_.try_emplace({owner, first + i}, next).first->second);
    }
  }

  References finish(std::string read_as) && {
    if (references_.pages.empty()) {
      throw TraceError("no row refers to a page");
    }
    references_.distinct = static_cast<std::uint32_t>(numbers_.size());
    references_.read_as = std::move(read_as);
    return std::move(references_);
  }

 private:
  using Page = std::pair<std::size_t, std::uint64_t>;
  struct PageHash {
    std::size_t operator()(const Page& page) const noexcept {
      return page.first * 0x9E37'79B9'7F4A'7C15 + page.second;
    }
  };

  std::size_t max_references_;
  std::unordered_map<std::string, std::size_t> owners_;
  std::unordered_map<Page, std::uint32_t, PageHash> numbers_;
  References references_;
};

// Turns rows into pages. A request refers once to each page that it overlaps.
class Requests {
 public:
  Requests(Columns columns, const ReferenceOptions& options)
      : columns_(std::move(columns)),
        units_a_page_(columns_.has(Columns::Kind::page) ? 1 : options.page_bytes),
        numbering_(options.max_references) {}

  void add(const Cells& row, std::uint32_t line) {
    const std::vector<Columns::Kind>& kinds = columns_.kinds();
    if (row.size() > kinds.size() && !columns_.allows_more()) {
      throw TraceError(line, "the row has " + std::to_string(row.size()) +
                                 " cells, but was to be read as " + columns_.names() +
                                 "; name every column with --trace-columns, or give "
                                 "--trace-format lis, msr or spc");
    }
    key_.clear();
    std::uint64_t start = 0, length = 1;  // In pages if a column is `page`, and otherwise in bytes.
    for (std::size_t column = 0; column < kinds.size(); ++column) {
      const Cell cell{column < row.size() ? row[column] : "", column, line};
      switch (kinds[column]) {
        using enum Columns::Kind;
        case key:
          key_.append(cell.key()).push_back('\0');
          break;
        case page:
          start = cell.number("the page");
          break;
        case offset:
          start = cell.number("the offset");
          break;
        case sector:
          start = cell.number("the sector", UINT64_MAX / kSectorBytes) * kSectorBytes;
          break;
        case pages:
        case bytes:
          length = cell.number("the length");
          break;
        case op:
          cell.check_op();
          break;
        case skip:
          break;
      }
    }
    if (length == 0) {
      return;
    }
    if (length - 1 > UINT64_MAX - start) {
      throw TraceError(line, "the request goes past 2^64 - 1");
    }
    numbering_.add(key_, start / units_a_page_, (start + length - 1) / units_a_page_, line);
  }

  References finish() && {
    using enum Columns::Kind;
    const bool in_bytes = columns_.has(offset) || columns_.has(sector) || columns_.has(bytes);
    return std::move(numbering_)
        .finish(columns_.names() +
                (in_bytes ? " in pages of " + std::to_string(units_a_page_) + " bytes" : ""));
  }

 private:
  static constexpr std::uint64_t kSectorBytes = 512;

  struct Cell {
    [[noreturn]] void reject(const std::string& what, const std::string& remedy) const {
      throw TraceError(line, what + " is " + (text.empty() ? "empty" : in_quotes(text)) +
                                 " in column " + std::to_string(column + 1) + "; " + remedy);
    }

    std::uint64_t number(const char* what, std::uint64_t max = UINT64_MAX) const {
      const std::optional<WholeNumber> found = whole_number(text);
      if (!found || found->negative || found->magnitude > max) {
        reject(what, "it must be a whole number from 0 to " + std::to_string(max) +
                         " in plain digits, unless --trace-columns gives it another meaning");
      }
      return found->magnitude;
    }

    std::string_view key() const {
      if (text.empty() || is_spreadsheet_error(text)) {
        reject("the key", "it must say what the page belongs to");
      }
      if (text.find_first_of(".,") == 1 && text.find("E+") != std::string_view::npos) {
        reject("the key", "a spreadsheet has rounded it, so use the original file");
      }
      return text;
    }

    // A trim or a delete would take a page out of a cache, which a replay does not do. The numbers
    // are SCSI's READ and WRITE commands, in hexadecimal.
    void check_op() const {
      constexpr std::array kOps = {"r",  "w",  "read", "write", "get", "set", "lookup", "8", "a",
                                   "08", "0a", "28",   "2a",    "88",  "8a",  "a8",     "aa"};
      if (std::ranges::none_of(kOps, [&](const char* word) { return spells(text, word); })) {
        reject("the op",
               "it must be a read or a write. To count every row, call that column skip in "
               "--trace-columns");
      }
    }

    std::string_view text;
    std::size_t column;
    std::uint32_t line;
  };

  Columns columns_;
  std::uint64_t units_a_page_;
  Numbering numbering_;
  std::string key_;
};

References lookups_in(CsvTable& table, const ReferenceOptions& options) {
  Numbering numbering(options.max_references);
  for (const Call& call : calls_in(table)) {
    if (call.op == Op::lookup) {
      numbering.add({reinterpret_cast<const char*>(&call.tag), sizeof call.tag}, 0, 0, call.line);
    }
  }
  return std::move(numbering).finish("the lookups among a table's calls");
}

// libCacheSim's records are packed and little-endian: a time in 32 bits, an object's id in 64, its
// size in 32, and the position of its next request in 64. Each counts as a line of those numbers.
References oracle_general(std::string_view bytes, const ReferenceOptions& options) {
  constexpr std::size_t kRecordBytes = 24;
  constexpr std::array<std::size_t, 4> kFieldBytes = {4, 8, 4, 8};
  if (bytes.size() % kRecordBytes != 0 || bytes.find('\0') == std::string_view::npos) {
    throw TraceError(
        "this is cut short, or is not oracleGeneral, whose binary records have 24 bytes");
  }
  Requests requests(options.columns.value_or(Columns(kOracleGeneral.columns)), options);
  std::array<std::array<char, 20>, kFieldBytes.size()> digits{};
  Cells row(kFieldBytes.size());
  for (std::uint32_t line = 1; !bytes.empty(); ++line) {
    for (std::size_t field = 0; field < row.size(); ++field) {
      std::uint64_t value = 0;
      std::memcpy(&value, bytes.data(), kFieldBytes[field]);
      bytes.remove_prefix(kFieldBytes[field]);
      char* const first = digits[field].data();
      row[field] = {first, std::to_chars(first, first + digits[field].size(), value).ptr};
    }
    requests.add(row, line);
  }
  return std::move(requests).finish();
}

// Any of its extensions may name one, as in P3.lis.zst or w01.oracleGeneral.bin.
const TraceFormat* format_of(std::filesystem::path name) {
  for (; name.has_extension(); name = name.stem()) {
    if (const TraceFormat* format = find_format(name.extension().string().substr(1))) {
      return format;
    }
  }
  return nullptr;
}

Columns columns_of(const CsvTable& table, const TraceFormat* named) {
  if (table.header().empty()) {
    return Columns(named != nullptr ? named->columns : "page");
  }
  return Columns::of_header(table.header(), table.header_line());
}

}  // namespace

References parse_references(std::string_view bytes, const ReferenceOptions& options,
                            std::string_view file_name) {
  std::string plain = decompress(bytes, options.max_bytes);
  const TraceFormat* format = options.format != nullptr ? options.format : format_of(file_name);
  if (format != nullptr && spells(format->name, kOracleGeneral.name)) {
    return oracle_general(plain, options);
  }
  const std::string text = to_text(std::move(plain));
  CsvTable table(text, [](auto cell) { return Columns::is_name(cell) || names_call_column(cell); });
  const bool told = options.columns || options.format != nullptr;
  if (!told && lists_calls(table)) {
    return lookups_in(table, options);
  }
  const Columns columns = options.columns ? *options.columns
                          : told          ? Columns(options.format->columns)
                                          : columns_of(table, format);
  if (columns.kinds() == std::vector{Columns::Kind::key}) {
    table.expect_no_titles();
  }
  Requests requests(columns, options);
  while (table.next_row()) {
    requests.add(table.row(), table.line());
  }
  return std::move(requests).finish();
}

References read_references(const std::string& path, const ReferenceOptions& options) {
  try {
    return parse_references(read_file(path, options.max_bytes), options, path);
  } catch (const TraceError& error) {
    throw TraceError(path + ": " + error.what());
  }
}

}  // namespace bufmap::bench
