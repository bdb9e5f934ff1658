// A sample records where it was written: paths, inodes and hashes of them. To test an upgrade in
// place, and not only a move, those are rewritten for the copy as each release would have.
#include "formats/sample_copy.hpp"

#include <sys/stat.h>

#include <cstdint>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <string_view>

#include "formats/sample.hpp"
#include "os/mix.hpp"

namespace bufmap::test::sample {
namespace {

// A file's bytes, which are written back at the end of the scope.
class Patch {
 public:
  explicit Patch(const std::string& path)
      : file_(path, std::ios::in | std::ios::out | std::ios::binary),
        bytes_(std::istreambuf_iterator<char>(file_), {}) {
    EXPECT_EQ(stat(path.c_str(), &info_), 0) << path;
  }
  ~Patch() { EXPECT_TRUE(file_.seekp(0) << bytes_ << std::flush); }

  std::size_t size() const { return bytes_.size(); }
  std::uint64_t file_hash() const { return detail::mix(info_.st_dev, info_.st_ino) | 1; }

  std::uint64_t word(std::size_t offset) const {
    std::uint64_t value = 0;
    std::memcpy(&value, &bytes_.at(offset), sizeof value);
    return value;
  }
  void set_word(std::size_t offset, std::uint64_t value) {
    std::memcpy(&bytes_.at(offset), &value, sizeof value);
  }
  void replace_path(const std::string& old_path, std::string new_path) {
    new_path.resize(std::max(new_path.size(), old_path.size()));
    bytes_.replace(bytes_.find(old_path), new_path.size(), new_path);
  }

 private:
  std::fstream file_;
  std::string bytes_;
  struct stat info_ {};
};

// From 0.2.0 on, a segment's header has hashes of its file and of its directory's path. Each cache
// in it has a random number, a count, and those two again. STATE has its directory's inode, and a
// hash of the cache that owns the files.
constexpr std::size_t kSegmentFile = 48, kStateInode = 8, kStateOwner = 24, kRandomBeforeFile = 16;

void rehome_caches(Patch& segment, const std::string& home) {
  const std::uint64_t old_file = segment.word(kSegmentFile), new_file = segment.file_hash();
  std::uint64_t directory = 0;
  for (const char c : home) {
    directory = detail::mix(directory, static_cast<unsigned char>(c));
  }
  std::map<std::uint64_t, std::uint64_t> owners;
  for (std::size_t at = kSegmentFile; at < segment.size(); at += sizeof old_file) {
    if (segment.word(at) == old_file) {
      const std::uint64_t random = segment.word(at - kRandomBeforeFile);
      owners[detail::mix(random, old_file) | 1] = detail::mix(random, new_file) | 1;
      segment.set_word(at, new_file);
      segment.set_word(at + sizeof old_file, directory | 1);
    }
  }
  for (const char* name : {"/relations", "/slru", "/subtrans"}) {
    struct stat info {};
    ASSERT_EQ(stat((home + name).c_str(), &info), 0);
    Patch state(home + name + "/STATE");
    state.set_word(kStateInode, info.st_ino);
    state.set_word(kStateOwner, owners.at(state.word(kStateOwner)));
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Way& way) {
  constexpr const char* kReaches[] = {"open", "place", "place_in_a_copy"};
  return out << way.release << '_' << kReaches[static_cast<int>(way.reach)];
}

std::string name_of(const testing::TestParamInfo<Way>& info) {
  std::string name = testing::PrintToString(info.param);
  std::ranges::replace(name, '.', '_');
  return name;
}

void copy_sample(const Way& way, const std::string& home) {
  std::filesystem::copy(std::filesystem::path(BUFMAP_STORED) / way.release, home,
                        std::filesystem::copy_options::recursive);
  if (way.reach == Reach::place_in_a_copy) {
    return;
  }
  Patch segment(home + "/segment");
  for (const std::string name : {"/slru", "/subtrans"}) {
    segment.replace_path(kHome + name, home + name);
  }
  if (way.release != std::string_view("0.1.0")) {
    rehome_caches(segment, home);
  }
}

}  // namespace bufmap::test::sample
