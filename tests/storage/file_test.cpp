#include "storage/directory.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"

#include <gtest/gtest.h>

#include <array>
#include <fstream>
#include <string>

namespace bufmap::test {
namespace {

using detail::Directory;

Result<Directory> open_directory(const std::string& path, const char* kind = "test",
                                 std::size_t page_size = 512) {
  return Directory::open(path.c_str(), {kind, page_size, {}});
}

class FileTest : public testing::Test {
 protected:
  TempDirectory path;
  Directory directory = *open_directory(path.c_str());
  detail::File file = *directory.open_file("a", O_RDWR | O_CREAT);
  FileFaults faults;
  std::array<std::byte, 512> page{};
};

TEST_F(FileTest, FinishesInterruptedAndShortTransfers) {
  for (std::size_t i = 0; i < page.size(); ++i) {
    page[i] = static_cast<std::byte>(i % 251);
  }
  faults.choppy = true;
  ASSERT_EQ(file.write(page, 512), Status::ok);
  ASSERT_EQ(file.sync(), Status::ok);
  decltype(page) copy{};
  ASSERT_EQ(file.read(copy, 512), Status::ok);
  EXPECT_EQ(copy, page);
  EXPECT_GT(faults.read.count, 10);

  ASSERT_EQ(file.truncate(1000), Status::ok);
  EXPECT_EQ(*file.size(), 1000U);
  EXPECT_EQ(file.read(copy, 512), Status::short_read);
}

TEST_F(FileTest, NamesEachFailureAndKeepsErrno) {
  faults.read.error = faults.write.error = faults.sync.error = EIO;
  EXPECT_EQ(file.read(page, 0), Status::read_failed);
  EXPECT_EQ(file.write(page, 0), Status::write_failed);
  EXPECT_EQ(file.sync(), Status::sync_failed);
  faults.write.error = EDQUOT;
  EXPECT_EQ(file.write(page, 0), Status::no_space);
  file = {};
  EXPECT_EQ(errno, EDQUOT);
  EXPECT_EQ(directory.open_file("b", O_RDWR).status(), Status::not_found);
}

TEST_F(FileTest, RefusesADirectoryOfAnotherFormat) {
  EXPECT_EQ(open_directory(path.c_str()).status(), Status::ok);
  EXPECT_EQ(open_directory(path.c_str(), "other").status(), Status::file_format);
  EXPECT_EQ(open_directory(path.c_str(), "test", 8192).status(), Status::file_format);
  std::ofstream(path / "FORMAT") << "bufmap test\nversion 2\npage size 512\n";
  EXPECT_EQ(open_directory(path.c_str()).status(), Status::file_format);
}

TEST_F(FileTest, AFailedCreationLeavesNoMarker) {
  faults.write.error = ENOSPC;
  EXPECT_EQ(open_directory(path / "new").status(), Status::no_space);
  faults.write.error = 0;
  EXPECT_EQ(open_directory(path / "new", "other").status(), Status::ok);
}

}  // namespace
}  // namespace bufmap::test
