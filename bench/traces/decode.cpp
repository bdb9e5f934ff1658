#include "traces/decode.hpp"

#include "traces/trace.hpp"

#include <archive.h>
#include <unicode/ucnv.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

namespace bufmap::bench {
namespace {

void check_length(std::size_t bytes, std::size_t max_bytes) {
  if (bytes > max_bytes) {
    throw TraceError("the trace is longer than the limit of " + std::to_string(max_bytes) +
                     " bytes");
  }
}

constexpr char kDamaged[] = "the compressed data is cut short or damaged";

// libarchive skips the checksum that ends each piece of a gzip file, and zlib does not.
void verify_gzip(std::string_view bytes) {
  z_stream stream{};
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
  stream.avail_in = static_cast<uInt>(bytes.size());
  constexpr int kGzipWindow = MAX_WBITS + 16;
  int result = inflateInit2(&stream, kGzipWindow);
  for (std::array<Bytef, 1 << 16> discarded; result == Z_OK;) {
    stream.next_out = discarded.data();
    stream.avail_out = discarded.size();
    result = inflate(&stream, Z_NO_FLUSH);
    // Only the zeros that pad a file may follow its last piece.
    if (result == Z_STREAM_END &&
        bytes.find_first_not_of('\0', bytes.size() - stream.avail_in) != std::string_view::npos) {
      result = inflateReset(&stream);
    }
  }
  const std::string cause = stream.msg != nullptr ? stream.msg : zError(result);
  inflateEnd(&stream);
  if (result != Z_STREAM_END) {
    throw TraceError(kDamaged + (": " + cause));
  }
}

}  // namespace

std::string read_file(const std::string& path, std::size_t max_bytes) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  std::string bytes;
  std::array<char, 1 << 16> chunk;
  while (file && !std::feof(file.get()) && !std::ferror(file.get()) && bytes.size() <= max_bytes) {
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  }
  if (!file || std::ferror(file.get())) {
    throw TraceError(std::strerror(errno));
  }
  return bytes;
}

std::string decompress(std::string_view bytes, std::size_t max_bytes) {
  check_length(bytes.size(), max_bytes);
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  // The library's other filters would take some text for their own, or run other programs.
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                             archive_read_support_filter_bzip2, archive_read_support_filter_xz,
                             archive_read_support_format_raw, archive_read_support_format_empty}) {
    support(reader.get());
  }
  const auto checked = [&](la_ssize_t result) {
    if (result < 0) {
      const char* cause = archive_error_string(reader.get());
      throw TraceError(kDamaged + (cause != nullptr ? std::string(": ") + cause : ""));
    }
    return static_cast<std::size_t>(result);
  };
  checked(archive_read_open_memory(reader.get(), bytes.data(), bytes.size()));
  std::string plain;
  archive_entry* entry = nullptr;
  if (checked(archive_read_next_header(reader.get(), &entry)) == ARCHIVE_EOF) {
    return plain;
  }
  std::array<char, 1 << 16> chunk;
  while (const std::size_t count =
             checked(archive_read_data(reader.get(), chunk.data(), chunk.size()))) {
    check_length(plain.size() + count, max_bytes);
    plain.append(chunk.data(), count);
  }
  // The last filter is the file itself, and the one before it is the outermost compression.
  if (const int outer = archive_filter_count(reader.get()) - 2;
      outer >= 0 && archive_filter_code(reader.get(), outer) == ARCHIVE_FILTER_GZIP) {
    verify_gzip(bytes);
  }
  return plain;
}

std::string to_text(std::string bytes) {
  static_assert(kMaxTraceBytes <= INT32_MAX, "ICU counts bytes in 32 bits");
  UErrorCode error = U_ZERO_ERROR;
  const auto size = static_cast<std::int32_t>(bytes.size());
  std::int32_t mark = 0;
  if (const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &error)) {
    std::string text(std::min(2 * bytes.size(), kMaxTraceBytes), '\0');
    const std::int32_t length =
        ucnv_convert("UTF-8", encoding, text.data(), static_cast<std::int32_t>(text.size()),
                     bytes.data() + mark, size - mark, &error);
    if (U_FAILURE(error) != 0) {
      throw TraceError(std::string("cannot convert ") + encoding + ": " + u_errorName(error));
    }
    text.resize(static_cast<std::size_t>(length));
    bytes = std::move(text);
  }
  if (bytes.find('\0') != std::string::npos) {
    throw TraceError(
        "this is not text: it holds a zero byte. Unpack a tar or zip archive, save a workbook as "
        "CSV, or give the pool suite --trace-format oracleGeneral if it is that");
  }
  return bytes;
}

}  // namespace bufmap::bench
