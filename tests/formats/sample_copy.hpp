// A test's own copy of what a release stored, and the ways in which a program reaches it.
#pragma once

#include <bufmap/segment.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <ostream>
#include <span>
#include <string>

#include "harness/temp_directory.hpp"

namespace bufmap::test::sample {

// The first two find the sample as if it had been written where it is, as after an upgrade.
enum class Reach { open, place, place_in_a_copy };

struct Way {
  const char* release;
  Reach reach;
};

std::ostream& operator<<(std::ostream& out, const Way& way);
std::string name_of(const testing::TestParamInfo<Way>& info);

// Copies the release's sample into the directory `home`.
void copy_sample(const Way& way, const std::string& home);

inline bool is_filled(std::span<const std::byte> data, std::byte value) {
  return !data.empty() && std::ranges::all_of(data, [&](std::byte b) { return b == value; });
}

class SampleTest : public testing::TestWithParam<Way> {
 protected:
  explicit SampleTest(const char* file) : path(home + "/" + file) {}

  template <Placeable T>
  T reach(const char* name, const typename T::Config& config) {
    return GetParam().reach == Reach::open ? *T::open(*segment.find(name))
                                           : *segment.place<T>(name, config);
  }

  const bench::TempDirectory directory;
  const std::string home = std::filesystem::canonical(directory.c_str());
  const std::string path;
  Segment segment = open_copy();

 private:
  Segment open_copy() const {
    copy_sample(GetParam(), home);
    return *Segment::open(SegmentName::file(path.c_str()));
  }
};

}  // namespace bufmap::test::sample
