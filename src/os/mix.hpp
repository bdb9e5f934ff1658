// A hash of words, for uses that are off every hot path. Its values are stored, so it never
// changes.
#pragma once

#include <cstdint>
#include <cstring>

namespace bufmap::detail {

// Folds `word` into `hash`. Each multiplication carries bits up, and each shift brings them down.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) noexcept {
  constexpr std::uint64_t kGolden = 0x9E3779B97F4A7C15;
  hash = (hash + 1) * kGolden;
  hash = (hash ^ hash >> 32 ^ word) * kGolden;
  hash = (hash ^ hash >> 29) * kGolden;
  return hash ^ hash >> 32;
}

// Of all before the path's last slash. It is odd.
inline std::uint64_t hash_of_directory(const char* path) noexcept {
  std::uint64_t hash = 0;
  for (const char* end = std::strrchr(path, '/'); end != nullptr && path != end; ++path) {
    hash = mix(hash, static_cast<unsigned char>(*path));
  }
  return hash | 1;
}

}  // namespace bufmap::detail
