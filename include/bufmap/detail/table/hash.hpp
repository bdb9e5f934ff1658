// A tag as machine words, and its hash. The hash decides where entries lie, so it is part of the
// table's layout version.
#pragma once

#include <bufmap/tag.hpp>

#include <bit>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace bufmap::detail {

struct Key {
  static Key of(const Tag& tag) noexcept {
    return {join(tag.tablespace, tag.database),
            join(tag.relation, static_cast<std::uint32_t>(tag.fork)), tag.block};
  }

  // The same in fewer instructions, for a tag that was stored long ago or whose use can wait.
  static Key load(const Tag& tag) noexcept {
    static_assert(std::endian::native == std::endian::little && offsetof(Tag, block) == 16);
    std::uint64_t words[2];
    std::memcpy(words, &tag, sizeof words);
    return {words[0], words[1], tag.block};
  }

  Tag tag() const noexcept {
    return {static_cast<std::uint32_t>(database), static_cast<std::uint32_t>(database >> 32),
            static_cast<std::uint32_t>(fork), static_cast<std::int32_t>(fork >> 32), block};
  }

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the implied comparison with 0 for a pointer's.
  friend auto operator<=>(const Key&, const Key&) = default;

  std::uint64_t database;  // The low half is the tablespace.
  std::uint64_t fork;      // The low half is the relation.
  std::uint32_t block;

 private:
  // Callers have often just stored the fields. One load across two such stores would wait until
  // they retire, behind every earlier cache miss, so the compiler must not merge the loads.
  static std::uint64_t join(std::uint64_t low, std::uint64_t high) noexcept {
    asm("" : "+r"(high));
    return low | high << 32;
  }
};

__extension__ using Wide = unsigned __int128;

// Combines both halves of the full product, so that each input bit affects low and high bits.
inline std::uint64_t fold_multiply(std::uint64_t a, std::uint64_t b) noexcept {
  const Wide product = Wide{a} * b;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

// Mixes a table's seed with the fraction of the square root of 3, so that zero is a good seed. The
// function is its own inverse.
constexpr std::uint64_t salt(std::uint64_t seed) noexcept { return seed ^ 0xBB67AE8584CAA73B; }

// Every field comes in arithmetic progressions, which one multiplication leaves in a lattice, so
// each passes through two. The salt is in both factors, so that nobody can choose to make one zero.
// The high bits are the best.
inline std::uint64_t hash(const Key& key, std::uint64_t salt) noexcept {
  constexpr std::uint64_t kGolden = 0x9E3779B97F4A7C15;
  return fold_multiply(key.fork ^ salt, (key.database ^ salt) * kGolden ^ key.block) * kGolden;
}

// This form suits tables that choose a bucket by the low bits.
inline std::uint64_t hash(const Tag& tag) noexcept {
  const std::uint64_t bits = hash(Key::of(tag), salt(0));
  return bits ^ bits >> 32;
}

}  // namespace bufmap::detail
