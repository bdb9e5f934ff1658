// How the users of a data directory name its files.
#pragma once

#include <cstdint>
#include <optional>

#include "os/mix.hpp"

namespace bufmap::detail {

struct FileId {
  bool operator==(const FileId&) const = default;
  std::uint64_t hash() const noexcept { return mix(number, std::uint64_t{group} << 32 | fork); }

  std::uint64_t number = 0;
  std::uint32_t group = 0;
  std::uint32_t fork = 0;  // A directory usually has few values of it.
};

struct FileName {
  char text[48];
};

struct FileNaming {
  FileName (*name_of)(const FileId& id);
  // Nothing for a name that name_of() never gives, so that such a file is left alone.
  std::optional<FileId> (*id_of)(const char* name);
};

}  // namespace bufmap::detail
