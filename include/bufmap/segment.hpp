/// @file
/// Segments of shared memory, and the named regions in them. See docs/memory.md.
#pragma once

#include <bufmap/c/segment.h>
#include <bufmap/detail/memory/mapping.hpp>
#include <bufmap/detail/memory/recipe.hpp>
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/memory.hpp>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>

namespace bufmap {
namespace detail {
class SegmentUse;
}  // namespace detail

enum class HugePages {
  automatic = BUFMAP_HUGE_PAGES_AUTOMATIC,  ///< transparent ones, where they take no extra memory
  tried = BUFMAP_HUGE_PAGES_TRIED,          ///< from the kernel's pool, else transparent, else none
  required = BUFMAP_HUGE_PAGES_REQUIRED,    ///< from the pool: anonymous, or a file on hugetlbfs
  off = BUFMAP_HUGE_PAGES_OFF,
};

/// Where a segment is found. It does not own `text`.
struct SegmentName {
  enum class Kind { posix = BUFMAP_SEGMENT_POSIX, file = BUFMAP_SEGMENT_FILE };

  /// A name for shm_open. The leading slash is optional.
  static SegmentName posix(const char* name) noexcept { return {Kind::posix, name}; }
  static SegmentName file(const char* path) noexcept { return {Kind::file, path}; }

  Kind kind;
  const char* text;
};

/// How a process maps a segment.
struct SegmentOptions {
  HugePages huge_pages = HugePages::automatic;
  /// Of a new name, whatever the umask. With none for others, another user's segment is refused.
  unsigned permissions = 0600;
  bool read_only = false;  ///< For open(): map without write access.
  /// Do not reserve memory, so that each page lands on the NUMA node that first uses it.
  bool first_touch = false;
  /// The longest wait for another creator, of the segment or of a region.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
};

/// As bufmap_dump_cached_pages().
BUFMAP_API void dump_cached_pages(bool wanted) noexcept;

using Region = bufmap_region;

/// One process's view of a segment. Threads may share it, and a forked child inherits it. What is
/// placed in it is usable until it is destroyed. Regions are never freed: for that, place a Heap.
class Segment {
 public:
  struct Config {
    /// The room for regions, each of which takes its size rounded up to kAlignment.
    std::size_t capacity = 0;
    std::size_t max_regions = 64;
  };
  using Stats = bufmap_segment_stats;

  /// A segment with no name, which forked children share.
  BUFMAP_API static Result<Segment> anonymous(const Config& config,
                                              const SegmentOptions& options = {}) noexcept;
  /// Fails with Status::exists unless the name is new, an empty file, or a dead creator's.
  BUFMAP_API static Result<Segment> create(SegmentName name, const Config& config,
                                           const SegmentOptions& options = {}) noexcept;
  BUFMAP_API static Result<Segment> open(SegmentName name,
                                         const SegmentOptions& options = {}) noexcept;
  /// Of any number of callers exactly one creates. All must give the same `config`, though a
  /// segment that 0.2.0 or earlier created may have a smaller capacity.
  BUFMAP_API static Result<Segment> create_or_open(SegmentName name, const Config& config,
                                                   const SegmentOptions& options = {}) noexcept;
  /// Those who have the segment open keep it. Refuses a file that is no segment.
  BUFMAP_API static Status remove(SegmentName name) noexcept;

  /// @name A segment in the host's own memory
  /// @{
  BUFMAP_API static Result<std::size_t> bytes(const Config& config) noexcept;
  BUFMAP_API static Result<Segment> create(Memory memory, const Config& config) noexcept;
  BUFMAP_API static Result<Segment> open(Memory memory) noexcept;
  /// @}

  /// Finds or creates a structure. One that exists must have the same type and `config`. The
  /// segment keeps a copy of `config` to compare, unless `T` has `bool matches(const Config&)`, as
  /// it must if its Config holds a pointer.
  template <Placeable T>
  Result<T> place(std::string_view name, const typename T::Config& config) noexcept {
    const Result<std::size_t> size = T::bytes(config);
    if (!size) {
      return size.status();
    }
    auto build = [&](Memory memory) { return T::create(memory, config).status(); };
    const auto& record = detail::record_of<T>(config);
    const Result<Memory> memory = obtain(name, detail::recipe_for<T>(*size, build, record));
    if (!memory) {
      return memory.status();
    }
    Result<T> placed = T::open(*memory);
    if constexpr (requires { placed->follow_move(config); }) {  // It keeps a directory's path.
      if (const Status status =
              placed && !options_.read_only ? placed->follow_move(config) : Status::ok;
          status != Status::ok) {
        return status;
      }
    }
    if constexpr (detail::JudgesConfig<T>) {
      if (placed && !placed->matches(config)) {
        return Status::region_mismatch;
      }
    }
    if (placed.status() == Status::foreign_memory) {
      return Status::region_mismatch;
    }
    return placed;
  }

  /// Finds or creates a region, as ShmemInitStruct does. A new one is zeroed and then passed to
  /// `Status initialize(Memory)`. Nobody sees it until that succeeds; if it fails or its process
  /// dies, the next caller starts afresh.
  template <std::invocable<Memory> Initialize>
  Result<Memory> region(std::string_view name, std::size_t size, Initialize initialize) noexcept {
    auto build = [&](Memory memory) -> Status {
      std::memset(memory.data(), 0, memory.size());
      return initialize(memory);
    };
    return obtain(name, detail::Recipe(size, build));
  }
  Result<Memory> region(std::string_view name, std::size_t size) noexcept {
    return region(name, size, [](Memory) { return Status::ok; });
  }

  BUFMAP_API Result<Memory> find(std::string_view name) const noexcept;
  template <Placeable T>
  Result<T> find(std::string_view name) const noexcept {
    const Result<Memory> memory = find(name);
    return memory ? T::open(*memory) : memory.status();
  }

  /// Lists as many regions as fit, oldest first, and returns how many there are.
  BUFMAP_API Result<std::size_t> list(std::span<Region> regions) const noexcept;

  BUFMAP_API Result<Stats> stats() const noexcept;

  /// The whole segment, where this process has it.
  Memory memory() const noexcept { return memory_; }

 private:
  Segment(Memory memory, const Config& config, bool created) noexcept
      : memory_(memory), config_(config), created_(created) {}

  static Result<Segment> reach(SegmentName name, const Config* config, bool may_exist,
                               const SegmentOptions& options) noexcept;
  static Result<Segment> own(detail::Mapping mapping, const Config* to_create,
                             const SegmentOptions& options) noexcept;
  BUFMAP_API Result<Memory> obtain(std::string_view name, const detail::Recipe& recipe) noexcept;

  detail::Mapping mapping_;  // Empty when the memory is the host's, or when `use_` has the mapping.
  detail::Private<detail::SegmentUse> use_{nullptr, nullptr};
  Memory memory_;
  Config config_;  // Checked once, so that later damage to the header misleads nobody.
  SegmentOptions options_;
  bool created_;
};

}  // namespace bufmap
