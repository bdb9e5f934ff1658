#include "traces/columns.hpp"

#include "traces/trace.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <optional>
#include <utility>

namespace bufmap::bench {
namespace {

using Kind = Columns::Kind;

// Each kind's own name, and then the words by which a header means it and nothing else. So `count`
// is absent, since it may count pages or references, and so is `size`, whose unit varies.
constexpr std::array<std::string_view, 8> kWords = {
    "key,object,objid,objectid,tablespace,database,relation,fork,file,disk,device,volume",
    "page,pagenumber,pageid,block,blocknumber",
    "offset",
    "sector",
    "pages,blocks",
    "bytes",
    "op,opcode,operation",
    "skip,time,timestamp,date,client,thread,latency,note,notes,comment,comments,remark,remarks"};

// The headers that were published with a meaning, which is what settles their `size`.
constexpr std::pair<std::string_view, std::string_view> kKnownHeaders[] = {
    {"start,pages", "page,pages"},
    {"timestamp,hostname,disknumber,type,offset,size,responsetime", kMsr.columns},
    {"asu,lba,size,opcode,timestamp", kSpc.columns},
    {"time,object,size", "skip,key,bytes"},  // These three are libCacheSim's.
    {"time,object,size,nextaccessvtime", kOracleGeneral.columns},
    {"version,time,op,size,lbn", "skip,skip,op,bytes,sector"}};

constexpr const char* kChoices = "key, page, pages, offset, sector, bytes, op or skip";

Cells words_in(std::string_view list) {
  Cells words;
  for (std::size_t start = 0; start <= list.size(); start += words.back().size() + 1) {
    words.push_back(list.substr(start, list.find(',', start) - start));
  }
  return words;
}

bool lists(std::string_view list, std::string_view cell) {
  return std::ranges::any_of(words_in(list), [&](auto word) { return spells(cell, word); });
}

std::optional<Kind> kind_named(std::string_view cell) {
  const auto found = std::ranges::find_if(kWords, [&](auto list) { return lists(list, cell); });
  return found != kWords.end() ? std::optional(Kind(found - kWords.begin())) : std::nullopt;
}

std::string name_of(Kind kind) {
  return std::string(words_in(kWords.at(static_cast<std::size_t>(kind)))[0]);
}

// Null if the columns give pages in exactly one way.
const char* fault_in(const std::vector<Kind>& kinds) {
  const auto count = [&](auto... wanted) { return (std::ranges::count(kinds, wanted) + ...); };
  using enum Columns::Kind;
  if (count(page, offset, sector) > 1) {
    return "more than one column says where a request starts";
  }
  if (count(pages, bytes) > 1) {
    return "more than one column says how long a request is";
  }
  if (count(pages) > count(page) || count(bytes, page) > 1) {
    return "'pages' goes with 'page', and 'bytes' with 'offset', 'sector' or 'key' alone";
  }
  return count(key, page, offset, sector) == 0 ? "no column is a key, page, offset or sector"
                                               : nullptr;
}

}  // namespace

Columns::Columns(std::string_view names) {
  Cells words = words_in(names);
  allows_more_ = spells(words.back(), "...");
  words.resize(words.size() - (allows_more_ ? 1 : 0));
  for (const std::string_view word : words) {
    const std::optional<Kind> kind = kind_named(word);
    if (!kind) {
      throw TraceError(in_quotes(word) + " is none of " + kChoices);
    }
    kinds_.push_back(*kind);
  }
  if (const char* fault = fault_in(kinds_)) {
    throw TraceError(fault);
  }
}

Columns Columns::of_header(const Cells& header, std::uint32_t line) {
  for (const auto& [known, names] : kKnownHeaders) {
    if (std::ranges::equal(header, words_in(known), spells)) {
      return Columns(names);
    }
  }
  std::string names, fault;
  std::vector<Kind> kinds;
  for (const std::string_view cell : header) {
    // A data frame leaves its index unnamed, and a spreadsheet its margin.
    std::optional<Kind> kind = cell.empty() && kinds.empty() ? Kind::skip : kind_named(cell);
    if (header.size() == 1 && (!kind || fault_in({*kind}) != nullptr)) {
      kind = Kind::page;  // A lone column can be nothing else.
    }
    if (!kind && fault.empty()) {
      fault = "the column " + in_quotes(cell) + " could change the result";
    }
    names += (names.empty() ? "" : ",") + (kind ? name_of(*kind) : "?");
    kinds.push_back(kind.value_or(Kind::skip));
  }
  if (!fault.empty()) {
    throw TraceError(line,
                     fault + "; give --trace-columns " + names + " with each ? as " + kChoices);
  }
  if (const char* conflict = fault_in(kinds)) {
    throw TraceError(line, std::string(conflict) + "; the header reads as " + names +
                               ", so give --trace-columns with each as " + kChoices);
  }
  return Columns(names);
}

bool Columns::is_name(std::string_view cell) {
  static const Cells names = [] {
    Cells all;
    for (const std::string_view list : kWords) {
      std::ranges::copy(words_in(list), std::back_inserter(all));
    }
    for (const auto& known : kKnownHeaders) {
      std::ranges::copy(words_in(known.first), std::back_inserter(all));
    }
    return all;
  }();
  return std::ranges::any_of(names, [&](std::string_view name) { return spells(cell, name); });
}

bool Columns::has(Kind kind) const noexcept { return std::ranges::count(kinds_, kind) != 0; }

std::string Columns::names() const {
  std::string names;
  for (const Kind kind : kinds_) {
    names += (names.empty() ? "" : ",") + name_of(kind);
  }
  return names + (allows_more_ ? ",..." : "");
}

const TraceFormat* find_format(std::string_view name) noexcept {
  const auto* found = std::ranges::find_if(
      kTraceFormats, [&](const TraceFormat& format) { return spells(name, format.name); });
  return found != std::end(kTraceFormats) ? found : nullptr;
}

}  // namespace bufmap::bench
