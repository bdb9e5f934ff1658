// A table in delimited text, as programs, editors and spreadsheets save it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bufmap::bench {

using Cells = std::vector<std::string_view>;

// Whether `cell` is `word`, in any letter case, and with any blanks or underscores in it.
bool spells(std::string_view cell, std::string_view word) noexcept;

// Such as #N/A, #REF! or #NAME?.
bool is_spreadsheet_error(std::string_view cell) noexcept;

// The cell as an error message shows it.
std::string in_quotes(std::string_view cell);

struct WholeNumber {
  bool negative = false;
  std::uint64_t magnitude = 0;
};
std::optional<WholeNumber> whole_number(std::string_view cell) noexcept;

// Titles may come first, then a header, and then the rows. Cells come without their quotes and
// padding, and without the empty ones at the end of a line.
class CsvTable {
 public:
  static constexpr std::uint32_t kLinesSearched = 100;

  // The header is the early line that has the most cells for which `is_name` holds. Without one,
  // the rows start at the first line that looks like one. `text` must outlive the table.
  CsvTable(std::string_view text, bool (*is_name)(std::string_view cell));

  const Cells& header() const noexcept { return header_; }  // Empty if there is none.
  std::uint32_t header_line() const noexcept { return header_line_; }

  // For rows that may be text alone, and so look like titles: only the first line may be a header.
  void expect_no_titles();

  // Skips blank lines, `#` remarks, and the header where files were joined. False at the end.
  // Throws TraceError for a row that is wider than the header.
  bool next_row();
  const Cells& row() const noexcept { return row_; }
  std::uint32_t line() const noexcept { return lines_.number; }

 private:
  // A place in the text. A line ends at LF, CRLF or CR.
  struct Lines {
    bool next() noexcept;
    bool next_with_content();

    std::string_view rest;
    std::string_view line{};
    std::uint32_t number = 0;
  };

  void find_header(bool (*is_name)(std::string_view cell));
  void skip_titles();

  std::string_view text_;
  Lines lines_;
  char separator_ = 0;  // Zero until the header or the first row has shown it.
  Cells header_, row_;
  std::uint32_t header_line_ = 0;
};

}  // namespace bufmap::bench
