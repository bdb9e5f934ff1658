// Traces as other programs would save them.
#pragma once

#include "traces/trace.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <gtest/gtest.h>

#include <string>

namespace bufmap::bench {

inline std::string compressed(const std::string& bytes, const char* filter) {
  std::string out(bytes.size() + 1024, '\0');
  std::size_t used = 0;
  archive* writer = archive_write_new();
  archive_entry* entry = archive_entry_new();
  archive_entry_set_filetype(entry, AE_IFREG);
  archive_write_add_filter_by_name(writer, filter);
  archive_write_set_format_raw(writer);
  archive_write_open_memory(writer, out.data(), out.size(), &used);
  archive_write_header(writer, entry);
  EXPECT_EQ(archive_write_data(writer, bytes.data(), bytes.size()), std::ssize(bytes));
  EXPECT_EQ(archive_write_free(writer), ARCHIVE_OK);
  archive_entry_free(entry);
  return out.substr(0, used);
}

template <class Read>
std::string error_of(Read read) {
  try {
    read();
  } catch (const TraceError& error) {
    return error.what();
  }
  return "accepted";
}

}  // namespace bufmap::bench
