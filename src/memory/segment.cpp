#include <bufmap/segment.hpp>

#include "memory/mapping.hpp"
#include "memory/region_directory.hpp"
#include "memory/segment_file.hpp"
#include "memory/segment_use.hpp"
#include "os/errors.hpp"

namespace bufmap {
namespace {

using detail::Backoff;
using detail::RegionDirectory;
using detail::SegmentFile;
using Access = SegmentFile::Access;
using Contents = SegmentFile::Contents;

// The bytes to create, or zero if there is no `config`.
Result<std::size_t> check_request(const Segment::Config* config, const SegmentOptions& options) {
  const bool valid = options.huge_pages >= HugePages::automatic &&
                     options.huge_pages <= HugePages::off && options.permissions <= 0777 &&
                     options.timeout.count() >= 0 && !(options.read_only && config != nullptr);
  if (!valid) {
    return Status::bad_option;
  }
  return config != nullptr ? Segment::bytes(*config) : std::size_t{0};
}

}  // namespace

Result<std::size_t> Segment::bytes(const Config& config) noexcept {
  return RegionDirectory::bytes(config);
}

Result<Segment> Segment::create(Memory memory, const Config& config) noexcept {
  if (const Status status = RegionDirectory::create(memory, config); status != Status::ok) {
    return status;
  }
  return Segment(memory, config, true);
}

Result<Segment> Segment::open(Memory memory) noexcept {
  const Result<Config> config = RegionDirectory::open(memory);
  if (!config) {
    return config.status();
  }
  return Segment(memory, *config, false);
}

Result<Segment> Segment::anonymous(const Config& config, const SegmentOptions& options) noexcept {
  const Result<std::size_t> size = check_request(&config, options);
  if (!size) {
    return size.status();
  }
  Result<detail::Mapping> mapping =
      detail::map_anonymous(*size, detail::map_options(options, *size, /*in_memory=*/true));
  return mapping ? own(std::move(*mapping), &config, options) : mapping.status();
}

Result<Segment> Segment::create(SegmentName name, const Config& config,
                                const SegmentOptions& options) noexcept {
  return reach(name, &config, false, options);
}

Result<Segment> Segment::open(SegmentName name, const SegmentOptions& options) noexcept {
  return reach(name, nullptr, true, options);
}

Result<Segment> Segment::create_or_open(SegmentName name, const Config& config,
                                        const SegmentOptions& options) noexcept {
  Result<Segment> segment = reach(name, &config, true, options);
  if (segment && !RegionDirectory::matches(segment->memory(), config)) {
    return Status::region_mismatch;
  }
  return segment;
}

// Creates the segment if there is a `config` and nobody else has. Otherwise opens it.
Result<Segment> Segment::reach(SegmentName name, const Config* config, bool may_exist,
                               const SegmentOptions& options) noexcept {
  const Result<std::size_t> size = check_request(config, options);
  if (!size) {
    return size.status();
  }
  const bool creating = config != nullptr;
  const Access to_open = options.read_only ? Access::read : Access::write;
  const auto use = [&](const SegmentFile& file, Result<detail::Mapping> mapping,
                       const Config* to_create) -> Result<Segment> {
    Result<Segment> segment =
        mapping ? own(std::move(*mapping), to_create, options) : mapping.status();
    if (!segment || options.read_only || !file.outlives_the_boot()) {
      return segment;
    }
    auto begun = detail::SegmentUse::begin(name.text, file.file(), std::move(segment->mapping_),
                                           options.timeout);
    if (!begun) {
      if (to_create != nullptr) {
        const detail::SavedErrno saved;
        static_cast<void>(file.remove());
      }
      return begun.status();
    }
    segment->use_ = std::move(*begun);
    return segment;
  };

  Backoff backoff(options.timeout);
  Status late = Status::half_built;
  do {
    const Result<SegmentFile> file = SegmentFile::open(name, creating ? Access::create : to_open);
    if (!file) {
      return file.status();
    }
    const bool records_use = !options.read_only && file->outlives_the_boot();
    const Result<bool> locked = file->try_lock(creating || records_use);
    const Result<Contents> contents = locked.ok() ? file->contents() : locked.status();
    if (!contents) {
      return contents.status();
    }
    if (*contents == Contents::foreign) {
      return may_exist ? Status::foreign_memory : Status::exists;
    }
    if (*contents == Contents::segment && (*locked || !records_use || !may_exist)) {
      return use(*file, may_exist ? file->map(options) : Status::exists, nullptr);
    }
    if (*locked && creating && *contents != Contents::removed) {
      return use(*file, file->prepare(*size, options), config);
    }
    // An empty file proves no death: its creator may be just about to lock it.
    if (*locked && *contents == Contents::unfinished) {
      return Status::half_built;
    }
    late = *contents == Contents::segment ? Status::busy : Status::half_built;
  } while (backoff.sleep());
  return late;
}

Result<Segment> Segment::own(detail::Mapping mapping, const Config* to_create,
                             const SegmentOptions& options) noexcept {
  const Memory memory = mapping.memory();
  Result<Segment> segment = to_create != nullptr ? create(memory, *to_create) : open(memory);
  if (segment) {
    segment->mapping_ = std::move(mapping);
    segment->options_ = options;
  }
  return segment;
}

Status Segment::remove(SegmentName name) noexcept {
  const Result<SegmentFile> file = SegmentFile::open(name, Access::read);
  const Result<Contents> contents = file ? file->contents() : file.status();
  if (!contents) {
    return contents.status();
  }
  if (*contents == Contents::removed) {
    return Status::not_found;
  }
  return *contents == Contents::foreign ? Status::foreign_memory : file->remove();
}

Result<Memory> Segment::obtain(std::string_view name, const detail::Recipe& recipe) noexcept {
  return RegionDirectory(memory_, config_)
      .obtain(name, recipe, !options_.read_only, Backoff(options_.timeout));
}

Result<Memory> Segment::find(std::string_view name) const noexcept {
  return RegionDirectory(memory_, config_).find(name, Backoff(options_.timeout));
}

Result<std::size_t> Segment::list(std::span<Region> regions) const noexcept {
  const Result<RegionDirectory::Summary> summary = RegionDirectory(memory_, config_).list(regions);
  return summary ? Result<std::size_t>(summary->regions) : summary.status();
}

Result<Segment::Stats> Segment::stats() const noexcept {
  const Result<RegionDirectory::Summary> summary = RegionDirectory(memory_, config_).list({});
  if (!summary) {
    return summary.status();
  }
  return Stats{.memory = memory_.data(),
               .bytes = memory_.size(),
               .capacity = config_.capacity,
               .available = summary->available,
               .regions = summary->regions,
               .max_regions = config_.max_regions,
               .huge_bytes = detail::backing_of(memory_).huge_bytes,
               .created = created_,
               .reserved = {}};
}

}  // namespace bufmap
