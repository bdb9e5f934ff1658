#include "traces/trace.hpp"

#include "harness/random.hpp"
#include "trace_files.hpp"

#include <gtest/gtest.h>

#include <map>
#include <tuple>

namespace bufmap::bench {
namespace {

const std::string kTraceHeader =
    "client,op,tablespace,database,relation,fork,block,buffer,result\n";
const std::string kTraceText = kTraceHeader +
                               "0,lookup,1663,5,16384,0,4294967295,,-1\n"
                               "1,insert,1663,5,16384,0,4294967295,7,-1\n"
                               "0,erase,1663,5,16384,0,4294967295,,7\n";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string as_utf16(const std::string& text, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : text) {
    bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  }
  return bytes;
}

TEST(Trace, IsReadHoweverItWasSaved) {
  const std::map<std::string, std::string> forms = {
      {"plain", kTraceText},
      {"CRLF", replaced(kTraceText, "\n", "\r\n")},
      {"CR", replaced(kTraceText, "\n", "\r")},
      {"no last newline", kTraceText.substr(0, kTraceText.size() - 1)},
      {"BOM", "\xEF\xBB\xBF" + replaced(replaced(replaced(kTraceText, "client,", ""), "\n0,", "\n"),
                                        "\n1,", "\n")},
      {"UTF-16LE", as_utf16(kTraceText, false)},
      {"UTF-16BE", as_utf16(kTraceText, true)},
      {"UTF-16 with a title of three- and four-byte letters",
       "\xFF\xFE\xAC\x20\x3D\xD8\x42\xDE" + as_utf16("\n" + kTraceText, false).substr(2)},
      {"semicolons", replaced(kTraceText, ",", ";")},
      {"tabs", replaced(kTraceText, ",", "\t")},
      {"padding", replaced(kTraceText, ",", " , ")},
      {"quotes", replaced(replaced(kTraceText, ",1663,", ",\"1663\","), "\n1,", "\n\"a,b\",")},
      {"case", replaced(replaced(kTraceText, "insert", "INSERT"), "block", "Block")},
      {"blank rows", replaced(kTraceText, "\n", "\n\n,,,,,,,,\n")},
      {"titles", "A trace, by block and op\nDatabase,bank\nRows,3\n2026 run\n\n" + kTraceText},
      {"remarks", replaced(kTraceText, "\n1,", "\n# then\n1,")},
      {"errors in an unread column",
       replaced(replaced(kTraceText, "\n0,", "\n#N/A,"), "\n1,", "\n#REF!,")},
      {"joined files", replaced(kTraceText, "\n1,", "\n" + kTraceHeader + "1,")},
      {"data frame", replaced(kTraceText, ",7,", ",7.0,")},
      {"compressed UTF-16", compressed(as_utf16(kTraceText, false), "gzip")},
      {"reordered",
       "result,block,fork,relation,database,tablespace,buffer,op\n"
       "-1,4294967295,0,16384,5,1663,,lookup\n"
       "-1,4294967295,0,16384,5,1663,7,insert\n"
       "7,4294967295,0,16384,5,1663,,erase\n"}};
  const std::vector<std::tuple<Op, BufferId, BufferId>> expected = {
      {Op::lookup, -1, -1}, {Op::insert, 7, -1}, {Op::erase, -1, 7}};
  for (const auto& [form, bytes] : forms) {
    SCOPED_TRACE(form);
    std::vector<std::tuple<Op, BufferId, BufferId>> found;
    for (const Call& call : parse_trace(bytes)) {
      EXPECT_TRUE((call.tag == Tag{1663, 5, 16384, 0, 4294967295}));
      found.emplace_back(call.op, call.buffer, call.result);
    }
    EXPECT_EQ(found, expected);
  }
}

TEST(Trace, MayBeCompressedInPiecesButNotCutShort) {
  for (const char* filter : {"gzip", "zstd", "bzip2", "xz"}) {
    SCOPED_TRACE(filter);
    const std::string whole = compressed(kTraceText, filter);
    EXPECT_EQ(parse_trace(whole).size(), 3U);
    const std::string joined =
        compressed(kTraceText.substr(0, 80), filter) + compressed(kTraceText.substr(80), filter);
    EXPECT_EQ(parse_trace(joined).size(), 3U);
    for (std::size_t kept = 20; kept < whole.size(); ++kept) {
      const std::string error = error_of([&] { parse_trace(whole.substr(0, kept)); });
      ASSERT_TRUE(error.starts_with("the compressed data is cut short")) << kept << ": " << error;
    }
  }
}

TEST(Trace, EachPieceOfAGzipFileMustMatchItsChecksum) {
  const std::string first = compressed(kTraceText.substr(0, 80), "gzip");
  const std::string whole = first + compressed(kTraceText.substr(80), "gzip");
  EXPECT_EQ(parse_trace(whole + std::string(512, '\0')).size(), 3U);
  for (const std::size_t end : {first.size(), whole.size()}) {
    std::string damaged = whole;
    damaged[end - 8] ^= 1;  // A piece ends with its checksum and its length.
    EXPECT_EQ(error_of([&] { parse_trace(damaged); }),
              "the compressed data is cut short or damaged: incorrect data check");
  }
}

// libarchive writes no checksum for zstd.
TEST(Trace, DamageThatAChecksumShowsIsRefused) {
  for (const char* filter : {"gzip", "bzip2", "xz"}) {
    std::string damaged = compressed(kTraceText, filter);
    damaged[damaged.size() / 2] ^= 1;
    const std::string error = error_of([&] { parse_trace(damaged); });
    EXPECT_TRUE(error.starts_with("the compressed data is cut short or damaged"))
        << filter << error;
  }
}

TEST(Trace, ErrorsNameTheLineAndTheCause) {
  const auto with = [](std::string_view from, std::string_view to) {
    return replaced(kTraceText, from, to);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no header in the first 100 lines"},
      {kTraceHeader, "line 1: no rows follow the header"},
      {with("fork,", ""), "line 1: the header lacks: fork"},
      {with("client", "block"), "line 1: the header has 'block' more than once"},
      {with("insert", "upsert"), "line 3: op is 'upsert'; it must be lookup, insert or erase"},
      {"title\r\n\r\n" + with("erase", ""), "line 6: op is empty"},
      {with("4294967295", "4294967296"), "line 2: block is '4294967296'; it must be a whole"},
      {with("16384", "16.384"), "line 2: relation is '16.384'"},
      {with("16384", "16.000"), "line 2: relation is '16.000'"},
      {with("16384", "16,384"), "line 2: the row has 10 cells, but the header has 9"},
      {with(",5,", ",-5,"), "line 2: database is '-5'"},
      {with(",7,", ",-1,"), "line 3: buffer is '-1'"},
      {with(",,7", ""), "line 4: result is empty"},
      {with(",,7", ",,8"), "line 4: result is 8, but line 3 mapped the tag to 7"},
      {with(",,-1", ",,3"), "line 2: result is 3, but the tag is not in the table"},
      {as_utf16(kTraceText, true) + "x", "line 5: op is empty"},
      {as_utf16(kTraceText, false).substr(2), "this is not text"}};
  for (const auto& test : cases) {
    EXPECT_EQ(error_of([&] { parse_trace(test.first); }).substr(0, test.second.size()),
              test.second);
  }
}

TEST(Trace, ErrorsNameTheFile) {
  EXPECT_EQ(error_of([] { read_trace(BUFMAP_TRACES "/absent"); }),
            BUFMAP_TRACES "/absent: No such file or directory");
  EXPECT_EQ(error_of([] { read_trace(BUFMAP_TRACES); }), BUFMAP_TRACES ": Is a directory");
}

TEST(Trace, TheLimitAppliesToTheDecompressedText) {
  const std::string bytes = compressed(kTraceText + std::string(1 << 20, '\n'), "xz");
  ASSERT_LT(bytes.size(), 1000U);
  EXPECT_EQ(error_of([&] { parse_trace(bytes, 1000); }),
            "the trace is longer than the limit of 1000 bytes");
}

TEST(Trace, DamageIsRefusedOrLeavesATraceThatMakesSense) {
  Random random(1);
  int refused = 0;
  for (int attempt = 0; attempt < 2000; ++attempt) {
    std::string text = kTraceText;
    text[random.below(static_cast<std::uint32_t>(text.size()))] = static_cast<char>(random.next());
    refused += error_of([&] { EXPECT_LE(peak_entries(parse_trace(text)), 1U); }) != "accepted";
  }
  EXPECT_GT(refused, 1500);
}

TEST(Trace, PartsKeepTheirAnswersSideBySideAndLeaveNothingBehind) {
  const std::vector<Call> calls = read_trace(BUFMAP_TRACES "/select_only.csv.xz");
  ASSERT_EQ(calls.size(), 25152U);
  EXPECT_EQ(peak_entries(calls), 1024U);

  struct Page {
    std::size_t part;
    BufferId buffer = BUFMAP_NONE;
  };
  std::map<std::tuple<unsigned, unsigned, unsigned, int, unsigned>, Page> pages;
  const auto parts = split_by_tag(calls, 7);
  ASSERT_EQ(parts.size(), 7U);
  std::size_t original = 0;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (const Call& call : parts[part]) {
      const auto& [tablespace, database, relation, fork, block] = call.tag;
      Page& page = pages.try_emplace({tablespace, database, relation, fork, block}, Page{part})
                       .first->second;
      ASSERT_EQ(page.part, part);
      ASSERT_EQ(page.buffer, call.result);
      page.buffer = call.adds() || call.removes() ? call.buffer : page.buffer;
      original += call.line != 0;
    }
  }
  EXPECT_EQ(original, calls.size());
  for (const auto& [tag, page] : pages) {
    ASSERT_EQ(page.buffer, BUFMAP_NONE);
  }
}

TEST(Trace, IsSplitIntoNoMorePartsThanItHasTags) {
  EXPECT_EQ(split_by_tag(parse_trace(kTraceText), 4).size(), 1U);
}

}  // namespace
}  // namespace bufmap::bench
