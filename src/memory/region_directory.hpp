// The bytes of a segment: a header, a directory of regions, and the regions.
//
// The directory is an append-only list. A creator fills a blank entry in private and appends it
// with one compare-and-swap, which both takes the name and reserves the space. A listed entry's
// name, offset and size never change, and only the holder of its `builder` changes its state:
//
//   unbuilt -> ready       the region is initialised; final
//   unbuilt -> abandoned   its creator failed and the name is wanted at another size; final
//
// Invariants: among entries that are not abandoned, names are unique and extents ascend. An unbuilt
// entry whose builder is free or dead is anybody's to build, so a death loses nothing.
//
// Progress: lock-free, except that a caller waits, for a bounded time, for a live builder of the
// name that it wants, or for one of those who hold the last blank entries.
#pragma once

#include <bufmap/detail/os/owner.hpp>
#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/segment.hpp>

#include "os/wait.hpp"

namespace bufmap::detail {

// The two differ in one byte, so even a torn read of a file sees one or the other.
inline constexpr Format kSegmentFormat{magic("bufmapSG"), 1};
inline constexpr Format kUnfinishedSegmentFormat{magic("bufmapS?"), 1};

class RegionDirectory {
 public:
  struct Summary {
    std::size_t listed = 0;   // Entries, abandoned ones included.
    std::size_t regions = 0;  // The others.
    std::size_t end = 0;      // Where the next region starts.
    std::size_t available = 0;
  };

  static Result<std::size_t> bytes(const Segment::Config& config);
  static Status create(Memory memory, const Segment::Config& config);
  // Checks the header and every listed entry.
  static Result<Segment::Config> open(Memory memory);
  // Whether a caller that would have created the segment with `config` may open it.
  static bool matches(Memory memory, const Segment::Config& config);

  // `config` has been checked against `memory`.
  RegionDirectory(Memory memory, const Segment::Config& config);

  Result<Memory> obtain(std::string_view name, const Recipe& recipe, bool may_create,
                        Backoff backoff) const;
  Result<Memory> find(std::string_view name, Backoff backoff) const;
  Result<Summary> list(std::span<Region> regions) const;

 private:
  struct Entry;

  template <class Visit>
  Result<Summary> walk(Visit visit) const;
  Result<Summary> search(std::string_view name, Entry*& found) const;
  bool is_listed(std::size_t slot) const;
  Entry* take_blank() const;
  bool append(Entry& blank, const Summary& seen, std::string_view name, std::size_t size) const;
  Result<Memory> build(Entry& entry, const Recipe& recipe) const;
  Memory memory_of(const Entry& entry) const;

  std::span<Atomic<std::uint32_t>> list_;  // An entry's slot plus one, or zero past the end.
  Entry* entries_;
  Memory room_;
};

}  // namespace bufmap::detail
