// From a file's bytes to its text. Each function throws TraceError.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace bufmap::bench {

// Stops soon after `max_bytes`, so that an endless file ends too.
std::string read_file(const std::string& path, std::size_t max_bytes);

// Undoes gzip, zstd, bzip2 and xz, and passes other bytes through.
std::string decompress(std::string_view bytes, std::size_t max_bytes);

// Converts what has a byte-order mark to UTF-8 without one. Refuses binary data.
std::string to_text(std::string bytes);

}  // namespace bufmap::bench
