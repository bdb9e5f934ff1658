#include "traces/csv.hpp"

#include "traces/trace.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace bufmap::bench {
namespace {

// In the order of preference, since a cell may have a decimal comma. A blank stands for any run.
constexpr std::string_view kSeparators = "\t;|, ";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

bool is_blank(char c) noexcept { return c == ' ' || c == '\t'; }

std::string_view trim(std::string_view cell) noexcept {
  while (!cell.empty()) {
    if (is_blank(cell.front())) {
      cell.remove_prefix(1);
    } else if (is_blank(cell.back())) {
      cell.remove_suffix(1);
    } else if (cell.starts_with(kNoBreakSpace)) {
      cell.remove_prefix(kNoBreakSpace.size());
    } else if (cell.ends_with(kNoBreakSpace)) {
      cell.remove_suffix(kNoBreakSpace.size());
    } else {
      break;
    }
  }
  return cell;
}

std::string_view unquote(std::string_view cell) noexcept {
  const bool quoted = cell.size() >= 2 && cell.front() == '"' && cell.back() == '"';
  return quoted ? trim(cell.substr(1, cell.size() - 2)) : cell;
}

void split(std::string_view line, char separator, Cells& cells) {
  cells.clear();
  bool quoted = false;
  std::size_t start = 0;
  for (std::size_t i = 0; i <= line.size(); ++i) {
    if (i == line.size() ||
        (!quoted && (separator == ' ' ? is_blank(line[i]) : line[i] == separator))) {
      if (separator != ' ' || i != start) {
        cells.push_back(unquote(trim(line.substr(start, i - start))));
      }
      start = i + 1;
    } else if (line[i] == '"') {
      quoted = !quoted;
    }
  }
  while (!cells.empty() && cells.back().empty()) {
    cells.pop_back();
  }
}

Cells cells_of(std::string_view line, char separator) {
  Cells cells;
  split(line, separator, cells);
  return cells;
}

// For a row whose separator no header gives: the one that parts the most cells. Blanks also pad
// cells, so they part them only where nothing else does.
char separator_of(std::string_view line) {
  char best = line.find(' ') != std::string_view::npos ? ' ' : ',';
  std::size_t most = 0;
  for (const char separator : kSeparators) {
    const std::size_t count = cells_of(line, separator).size();
    if (separator != ' ' && line.find(separator) != std::string_view::npos && count > most) {
      best = separator;
      most = count;
    }
  }
  return best;
}

Cells cells_of(std::string_view line) { return cells_of(line, separator_of(line)); }

bool is_number(std::string_view cell) noexcept { return whole_number(cell).has_value(); }

// Blank, a `#` remark, or the `*` that separates the phases of a LIRS trace.
bool is_filler(std::string_view line) {
  line = trim(line);
  const std::size_t first = line.find_first_not_of("\t;|, \"*");
  if (first == std::string_view::npos) {
    return true;
  }
  return line.substr(line.starts_with('"') ? 1 : 0).starts_with('#') &&
         !is_spreadsheet_error(cells_of(line).at(0));
}

// A bad first row must not pass for a title, so its first cell need only start like a number.
bool starts_like_row(const Cells& cells) noexcept {
  return !cells.empty() && cells[0].find_first_of("0123456789+-#") == 0;
}

bool looks_like_row(const Cells& cells) noexcept {
  return starts_like_row(cells) || std::ranges::any_of(cells, is_number);
}

}  // namespace

bool spells(std::string_view cell, std::string_view word) noexcept {
  for (const char letter : cell) {
    if (letter == ' ' || letter == '_') {
      continue;
    }
    if (word.empty() || std::tolower(static_cast<unsigned char>(letter)) != std::tolower(word[0])) {
      return false;
    }
    word.remove_prefix(1);
  }
  return word.empty();
}

bool is_spreadsheet_error(std::string_view cell) noexcept {
  return cell == "#N/A" || (cell.starts_with('#') && cell.find(' ') == std::string_view::npos &&
                            (cell.ends_with('!') || cell.ends_with('?')));
}

std::string in_quotes(std::string_view cell) {
  constexpr std::size_t kShown = 40;
  std::string shown(cell.substr(0, kShown));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' '; }, '?');
  return "'" + shown + (cell.size() > kShown ? "...'" : "'");
}

std::optional<WholeNumber> whole_number(std::string_view cell) noexcept {
  constexpr std::string_view kMinusSign = "\xE2\x88\x92";
  const std::size_t minus =
      cell.starts_with(kMinusSign) ? kMinusSign.size() : cell.starts_with('-');
  cell.remove_prefix(minus != 0 ? minus : cell.starts_with('+'));
  // Data frames write 7.0 in a column with gaps. 7.000 is refused, since it may mean 7000.
  for (const std::string_view zeros : {".0", ".00", ",0", ",00"}) {
    if (cell.ends_with(zeros)) {
      cell.remove_suffix(zeros.size());
      break;
    }
  }
  WholeNumber number{.negative = minus != 0};
  const char* const last = cell.data() + cell.size();
  const auto [end, error] = std::from_chars(cell.data(), last, number.magnitude);
  return error == std::errc() && end == last ? std::optional(number) : std::nullopt;
}

bool CsvTable::Lines::next() noexcept {
  if (rest.empty()) {
    return false;
  }
  const auto ends_line = [](char c) { return c == '\n' || c == '\r'; };
  line = {rest.begin(), std::find_if(rest.begin(), rest.end(), ends_line)};
  rest.remove_prefix(line.size());
  rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
  ++number;
  return true;
}

bool CsvTable::Lines::next_with_content() {
  while (next()) {
    if (!is_filler(line)) {
      return true;
    }
  }
  return false;
}

CsvTable::CsvTable(std::string_view text, bool (*is_name)(std::string_view cell))
    : text_(text), lines_{text} {
  find_header(is_name);
  if (header_.empty()) {
    skip_titles();
  }
}

// A title may have a column's name in it, so of two equal lines the later wins, unless a row lies
// between them. No header is sought below a line of numbers alone, which is surely a row.
void CsvTable::find_header(bool (*is_name)(std::string_view cell)) {
  std::ptrdiff_t needed = 1;
  std::ptrdiff_t most = 0;
  for (Lines here{text_}; here.number < kLinesSearched && here.next();) {
    const bool remark = is_filler(here.line);
    if (const Cells cells = cells_of(here.line); !remark && looks_like_row(cells)) {
      if (std::ranges::all_of(cells, is_number)) {
        return;
      }
      needed = most + 1;
      continue;
    }
    const std::string_view line = here.line.substr(here.line.starts_with('#') ? 1 : 0);
    for (const char separator : kSeparators) {
      const Cells cells = cells_of(line, separator);
      const std::ptrdiff_t names = std::ranges::count_if(cells, is_name);
      if (names < needed || (here.number == header_line_ && names == most) ||
          std::ranges::any_of(cells, is_number)) {
        continue;
      }
      // Words between blanks, or in a remark, are a header only above a row of as many cells.
      if (Lines below = here;
          (separator == ' ' || remark) &&
          !(below.next_with_content() && cells_of(below.line).size() == cells.size())) {
        continue;
      }
      header_ = cells;
      header_line_ = here.number;
      separator_ = cells.size() > 1 ? separator : '\0';
      lines_ = here;
      needed = most = names;
    }
  }
}

void CsvTable::skip_titles() {
  for (Lines here = lines_; here.next_with_content() && here.number <= kLinesSearched;
       lines_ = here) {
    // A title may have a number among its words, but the line below it has another shape.
    const Cells cells = cells_of(here.line);
    Lines below = here;
    const bool alike =
        !below.next_with_content() ||
        (separator_of(below.line) == separator_of(here.line) && cells_of(below.line).size() > 1);
    if (starts_like_row(cells) || (looks_like_row(cells) && (alike || cells.size() == 1))) {
      return;
    }
  }
  lines_ = {text_};
}

void CsvTable::expect_no_titles() {
  Lines first{text_};
  if (first.next_with_content() && (header_.empty() || first.number < header_line_)) {
    header_.clear();
    lines_ = {text_};
  }
}

bool CsvTable::next_row() {
  do {
    if (!lines_.next_with_content()) {
      return false;
    }
    separator_ = separator_ != '\0' ? separator_ : separator_of(lines_.line);
    split(lines_.line, separator_, row_);
  } while (row_ == header_);
  if (!header_.empty() && row_.size() > header_.size()) {
    throw TraceError(line(), "the row has " + std::to_string(row_.size()) +
                                 " cells, but the header has " + std::to_string(header_.size()));
  }
  return true;
}

}  // namespace bufmap::bench
