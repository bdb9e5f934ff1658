// Forks in segments, and a host's own names for their files.
#include <cstdio>
#include <fstream>
#include <set>

#include "storage/fixture.hpp"

namespace bufmap::test {
namespace {

// As PostgreSQL's, but for the forks' suffixes. Only tablespace 1 and forks 0 to 9 have names.
constexpr FileNames kHostNames{
    nullptr,
    [](void*, const Tag* fork, std::uint32_t segment, char* path, std::size_t size) {
      const bool has_name = fork->tablespace == 1 && fork->fork >= 0 && fork->fork < 10;
      return !has_name ? -1
                       : std::snprintf(path, size, "base/%u/%u_%d.%u", fork->database,
                                       fork->relation, fork->fork, segment);
    },
    [](void*, const char* path, Tag* fork, std::uint32_t* segment) -> int {
      fork->tablespace = 1;
      return std::sscanf(path, "base/%u/%u_%d.%u", &fork->database, &fork->relation, &fork->fork,
                         segment) == 4;
    }};

class Names : public StorageTest {
 protected:
  using Paths = std::set<std::string>;

  Paths data_files() const {
    Paths found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      if (entry.is_regular_file()) {
        found.insert(entry.path().lexically_relative(path));
      }
    }
    found.erase("FORMAT");
    found.erase("STATE");
    return found;
  }
  void plant(const std::string& name, std::size_t pages, char letter) const {
    std::filesystem::create_directories(std::filesystem::path(path + "/" + name).parent_path());
    std::ofstream(path + "/" + name) << std::string(pages * kLetterPage, letter);
  }
};

TEST_F(Names, AForkGrowsAndShrinksAcrossSegments) {
  const Letters files(path, {.segment_blocks = 4});
  ASSERT_EQ(files->grow_fork(page_at(1), 10), Status::ok);
  EXPECT_EQ(data_files(), (Paths{"1_2_1_0", "1_2_1_0.1", "1_2_1_0.2"}));
  EXPECT_EQ(*files->size(page_at(1)), 10U);

  std::string pages[3] = {std::string(kLetterPage, 'a'), std::string(kLetterPage, 'b'),
                          std::string(kLetterPage, 'c')};
  const std::vector<void*> run{pages[0].data(), pages[1].data(), pages[2].data()};
  ASSERT_EQ(files->write_pages(page_at(1, 3), run), Status::ok);
  ASSERT_EQ(files->read_pages(page_at(1, 2), run), Status::ok);
  EXPECT_EQ((std::string{pages[0][0], pages[1][0], pages[2][0]}), std::string("\0ab", 3));

  const Letters other(path, {.segment_blocks = 4});
  ASSERT_EQ(other->drop(Range::blocks(page_at(1, 3))), Status::ok);
  EXPECT_EQ(*files->size(page_at(1)), 3U);
  EXPECT_EQ(files.get(page_at(1, 4)), message(Status::no_such_page));
  ASSERT_EQ(files->grow_fork(page_at(1, 3), 5), Status::ok);
  EXPECT_EQ(*files->size(page_at(1)), 8U);
  ASSERT_EQ(files->drop(Range::relation(page_at(1))), Status::ok);
  EXPECT_EQ(data_files(), Paths{});
}

TEST_F(Names, AFailedGrowthLeavesTheSizeAsItWas) {
  const Letters files(path, {.segment_blocks = 4});
  ASSERT_EQ(files->grow_fork(page_at(1), 2), Status::ok);
  detail::file_calls.pwrite = [](int fd, const void* data, std::size_t size, off_t at) {
    return name_behind(fd).ends_with(".2") ? errno = ENOSPC, -1 : pwrite(fd, data, size, at);
  };
  EXPECT_EQ(files->grow_fork(page_at(1, 2), 8), Status::no_space);
  EXPECT_EQ(*files->size(page_at(1)), 2U);
}

TEST_F(Names, ASegmentThatACrashLeftPastTheEndNeverComesBack) {
  const Letters files(path, {.segment_blocks = 4});
  plant("1_2_1_0", 3, 'a');
  plant("1_2_1_0.1", 4, 'x');
  EXPECT_EQ(*files->size(page_at(1)), 3U);
  ASSERT_EQ(files.put(page_at(1, 3), 'b'), Status::ok);
  EXPECT_EQ(*files->size(page_at(1)), 4U);
}

TEST_F(Names, AnEnginesFilesOpenWhereTheyLieAndItsOthersAreLeftAlone) {
  for (const char* name : {"base/2/1_0.0", "base/2/1_0.1", "base/2/1_7.0", "base/3/1_0.0",
                           "base/2/1_0.0.bak", "base/2/VERSION"}) {
    plant(name, 2, 'e');
  }
  const FileStorageOptions options{.names = &kHostNames, .segment_blocks = 2};
  EXPECT_EQ(Letters(path, {64, false, true, &kHostNames, 2}).get(page_at(1, 3)), "e");
  const Letters files(path, options);
  EXPECT_EQ(*files->size(page_at(1)), 4U);
  ASSERT_EQ(files.put(page_at(5), 'n'), Status::ok);
  ASSERT_EQ(files->drop(Range::relation(page_at(1))), Status::ok);
  EXPECT_EQ(data_files(),
            (Paths{"base/2/5_0.0", "base/3/1_0.0", "base/2/1_0.0.bak", "base/2/VERSION"}));
  ASSERT_EQ(files->drop(Range::database(2)), Status::ok);
  EXPECT_EQ(data_files(), (Paths{"base/3/1_0.0", "base/2/1_0.0.bak", "base/2/VERSION"}));
}

TEST_F(Names, AFlushSyncsEachDirectoryOnTheWayToANewFile) {
  const Letters files(path, {.names = &kHostNames});
  static Paths synced;
  synced.clear();
  detail::file_calls.fsync = [](int fd) { return synced.insert(name_behind(fd)), 0; };
  ASSERT_EQ(files.put(page_at(1), 'a'), Status::ok);
  ASSERT_EQ(files.put({1, 9, 1, 1, 0}, 'a'), Status::ok);
  ASSERT_EQ(files->sync(), Status::ok);
  EXPECT_EQ(synced, (Paths{"1_0.0", "1_1.0", "2", "9", "base", "data"}));
}

TEST_F(Names, OtherNamesOrSegmentsAreAnotherFormat) {
  const Letters files(path, {.names = &kHostNames, .segment_blocks = 4});
  for (const FileStorageOptions& other : {FileStorageOptions{},
                                          {.segment_blocks = 4},
                                          {.names = &kHostNames},
                                          {.names = &kHostNames, .segment_blocks = 40}}) {
    EXPECT_EQ(FileStorage::open(path.c_str(), kLetterPage, other).status(), Status::file_format);
  }
}

TEST_F(Names, ABadOneIsRefused) {
  std::string name;
  FileNames names = kHostNames;
  names.context = &name;
  names.format = [](void* context, const Tag*, std::uint32_t, char* text, std::size_t size) {
    return std::snprintf(text, size, "%s", static_cast<std::string*>(context)->c_str());
  };
  const Letters files(path, {.names = &names});
  for (const std::string& bad :
       {std::string(), home / "absolute", std::string("../up"), std::string("a//b"),
        std::string("STATE"), std::string("1/2/3/4/5/6/7/8/9"), std::string(256, 'n')}) {
    name = bad;
    EXPECT_EQ(files.put(page_at(1), 'a'), Status::bad_name) << bad;
  }
  name = "1/2/3/4/5/6/7/8";
  EXPECT_EQ(files.put(page_at(1), 'a'), Status::ok);
}

}  // namespace
}  // namespace bufmap::test
