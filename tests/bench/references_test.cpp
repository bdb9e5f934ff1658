#include "traces/references.hpp"

#include "harness/temp_directory.hpp"
#include "trace_files.hpp"

#include <gtest/gtest.h>

#include <fstream>

namespace bufmap::bench {
namespace {

using PageNumbers = std::vector<std::uint32_t>;

ReferenceOptions with_columns(const char* names) { return {.columns = Columns(names)}; }

TEST(References, AreReadHoweverTheyWereSaved) {
  for (const char* text :
       {"70\n18446744073709551615\n70\n3\n", "70\r\n9\r\n70\r\n3", "*\n70\n9\n*\n\n70\n3\n",
        "\xEF\xBB\xBFpage\n70\n9\npage\n70.0\n\"3\"\n", "One page a line\n# 1\n70\n9\n70\n3\n",
        "The trace of 2026\n70\n9\n70\n3\n", "pages\n70;\n9;\n;\n70;\n3;\n",
        "time;Page Number\n0,5;70\n1,5;9\n2;70\n3;3\n", ",block\n0,70\n1,9\n2,70\n3,3\n",
        "Database\nRows,4\nclient\tblock\n1\t70\n2\t9\n3\t70\n4\t3\n",
        "# op page\nR 70\nW 9\nr 70\nwrite 3\n",
        ("op,tablespace,database,relation,fork,block,buffer,result,anything\n"
         "lookup,1,1,1,0,7,,-1\ninsert,1,1,1,0,7,4,-1\nlookup,1,1,2,0,7,,-1\n"
         "lookup,1,1,1,0,7,,4\nlookup,1,1,1,1,7,,-1\n")}) {
    SCOPED_TRACE(text);
    const References references = parse_references(text);
    EXPECT_EQ(references.pages, (PageNumbers{0, 1, 0, 2}));
    EXPECT_EQ(references.distinct, 3U);
  }
}

TEST(References, EveryColumnOfAHeaderCounts) {
  const References tags = parse_references("relation,fork,block\n1,0,7\n2,0,7\n1,1,7\n1,0,7\n");
  EXPECT_EQ(tags.pages, (PageNumbers{0, 1, 2, 0}));
  EXPECT_EQ(tags.read_as, "key,key,page");
  EXPECT_EQ(parse_references("relation,fork,block\n1,23,0\n12,3,0\n").distinct, 2U);
  EXPECT_EQ(parse_references("start,pages\n10,3\n11,1\n").pages, (PageNumbers{0, 1, 2, 1}));
}

TEST(References, ARequestInBytesRefersToEachPageThatItOverlaps) {
  const char* text = "offset,bytes\n0,8192\n8191,2\n16384,0\n24576,1\n";
  EXPECT_EQ(parse_references(text).pages, (PageNumbers{0, 0, 1, 2}));
  const References halves = parse_references(text, {.page_bytes = 4096});
  EXPECT_EQ(halves.pages, (PageNumbers{0, 1, 1, 2, 3}));
  EXPECT_EQ(halves.read_as, "offset,bytes in pages of 4096 bytes");
}

TEST(References, TheUserCanNameTheColumnsOfAnyTable) {
  for (const char* header : {"", "at,rel,first,n\n", "time,relation,block,count\n"}) {
    EXPECT_EQ(parse_references(std::string(header) + "0.1,a,5,2\n0.2,b,5,1\n0.3,a,6,1\n",
                               with_columns("skip,key,page,pages"))
                  .pages,
              (PageNumbers{0, 1, 2, 1}))
        << header;
  }
  EXPECT_EQ(parse_references("R 5 x\nW 5\n", with_columns("op,page,...")).pages,
            (PageNumbers{0, 0}));
  EXPECT_EQ(parse_references("home\n12\nhome\n", with_columns("key")).pages,
            (PageNumbers{0, 1, 0}));
  EXPECT_EQ(parse_references("home\npage\nhome\n", with_columns("key")).pages,
            (PageNumbers{0, 1, 0}));
  EXPECT_EQ(parse_references("key\nhome\nhome\n", with_columns("key")).pages, (PageNumbers{0, 0}));
}

TEST(References, MsrCambridgeKeepsHostsAndDisksApart) {
  const std::string rows =
      "128000000000000001,web,0,Write,16384,16384,300\n"
      "128000000000000002,web,1,Read,16384,512,20\n"
      "128000000000000003,db,0,Read,16384,512,20\n"
      "128000000000000004,web,0,Read,24576,4096,20\n";
  const PageNumbers expected = {0, 1, 2, 3, 1};
  EXPECT_EQ(parse_references(rows, {.format = find_format("MSR")}).pages, expected);
  const std::string header = "Timestamp,Hostname,DiskNumber,Type,Offset,Size,ResponseTime\n";
  EXPECT_EQ(parse_references(header + rows).pages, expected);
}

TEST(References, SpcCountsSectorsAndAllowsFurtherFields) {
  const std::string rows = "0,15,1024,w,0.000000\n1, 16, 512, R, 0.5,extra\n0,31,512,r,1.25\n";
  EXPECT_EQ(parse_references(compressed(rows, "bzip2"), {}, "Bank.SPC.bz2").pages,
            (PageNumbers{0, 1, 2, 1}));
}

// Objects 7, 2^63 + 7, 9 and 7, of two pages, one, none and two.
std::string oracle_general_records() {
  std::string bytes;
  const auto put = [&](auto field) {
    bytes.append(reinterpret_cast<const char*>(&field), sizeof field);
  };
  for (const auto& [object, size] : {std::pair<std::uint64_t, std::uint32_t>{7, 8193},
                                     {(std::uint64_t{1} << 63) + 7, 100},
                                     {9, 0},
                                     {7, 8193}}) {
    put(std::uint32_t{1});
    put(object);
    put(size);
    put(std::int64_t{-1});
  }
  return bytes;
}

TEST(References, AnObjectOfLibCacheSimTakesThePagesThatHoldIt) {
  const std::string records = oracle_general_records();
  const char* name = "w.ORACLEGENERAL.bin.zst";
  const PageNumbers expected = {0, 1, 2, 0, 1};
  EXPECT_EQ(parse_references(compressed(records, "zstd"), {}, name).pages, expected);
  EXPECT_EQ(parse_references(records, {.format = find_format("oraclegeneral")}).pages, expected);
  EXPECT_EQ(parse_references("# time, object, size, next_access_vtime\n1, 7, 8193, 4\n"
                             "1, 9223372036854775815, 100, -1\n1, 9, 0, -1\n1, 7, 8193, -1\n")
                .pages,
            expected);
  EXPECT_EQ(parse_references(records, with_columns("skip,key,..."), name).pages,
            (PageNumbers{0, 1, 2, 0}));
  EXPECT_EQ(parse_references("version,time,op,size,lbn\n1,5,2a,1024,15\n1,5,28,512,16\n").pages,
            (PageNumbers{0, 1, 1}));

  for (const std::string& wrong : {records.substr(1), std::string(24, '1')}) {
    EXPECT_EQ(error_of([&] { parse_references(wrong, {}, name); }),
              "this is cut short, or is not oracleGeneral, whose binary records have 24 bytes");
  }
}

TEST(References, AFileNamedLisInAnyCaseHoldsRuns) {
  const TempDirectory directory;
  for (const char* name : {"runs.lis", "RUNS.LIS", "runs.Lis.gz"}) {
    std::ofstream(directory / name) << "10 3 0 0\n11 0 0 1\n12 2 0 2\n";
    EXPECT_EQ(read_references(directory / name).pages, (PageNumbers{0, 1, 2, 2, 3})) << name;
  }
  EXPECT_EQ(parse_references("time,page\n5,9\n", {}, "from.lis.csv").pages, PageNumbers{0});
  EXPECT_EQ(parse_references("5\n", {}, "all.lis.d/lis").pages, PageNumbers{0});
}

TEST(References, ErrorsNameTheLineTheCauseAndTheOption) {
  const struct {
    const char* text;
    const char* error;
    const char* name = "";
  } cases[] = {
      {"", "no row refers to a page"},
      {"1\n-2\n", "line 2: the page is '-2'"},
      {"1x\n2\n", "line 1: the page is '1x'"},
      {"1\n2.000\n", "line 2: the page is '2.000'"},
      {"1\n18446744073709551616\n", "line 2: the page is '1844"},
      {"1\n#N/A\n", "line 2: the page is '#N/A'"},
      {"1\npage\n2\n", "line 2: the page is 'page'"},
      {"10 3 0 0\n", "line 1: the row has 4 cells, but was to be read as page; name every column"},
      {"block,count\n0,10\n",
       "line 1: the column 'count' could change the result; give --trace-columns page,? with"},
      {"id,page\n1,2\n", "line 1: the column 'id' could change the result"},
      {"offset,size\n0,8\n", "line 1: the column 'size' could change the result"},
      {"page,block\n1,2\n", "line 1: more than one column says where a request starts"},
      {"time,pages\n1,2\n", "line 1: 'pages' goes with 'page'"},
      {"time,page\n1,2,000\n", "line 2: the row has 3 cells, but the header has 2"},
      {"op,page\nread,1\ntrim,1\n", "line 3: the op is 'trim' in column 1; it must be a read or"},
      {"relation,block\n,1\n", "line 2: the key is empty in column 1"},
      {"object\n1.30532E+19\n", "line 2: the key is '1.30532E+19' in column 1; a spreadsheet"},
      {"sector,bytes\n36028797018963968,1\n", "line 2: the sector is '3602"},
      {"10\n", "line 1: the length is empty", "a.lis"},
      {"18446744073709551615 2\n", "line 1: the request goes past", "a.lis"},
      {"0 268435457\n", "line 1: there are more references than the limit", "a.lis"}};
  for (const auto& test : cases) {
    const std::string error = error_of([&] { parse_references(test.text, {}, test.name); });
    EXPECT_TRUE(error.starts_with(test.error)) << test.text << error;
  }
}

TEST(References, ColumnsMustGivePagesInOneWay) {
  for (const char* names :
       {"", "...", "skip", "page,sector", "page,bytes", "offset,pages", "key,bytes,bytes", "id"}) {
    EXPECT_THROW(Columns{names}, TraceError) << names;
  }
}

}  // namespace
}  // namespace bufmap::bench
