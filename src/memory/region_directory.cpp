#include "memory/region_directory.hpp"

#include <bufmap/detail/os/cpu.hpp>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "memory/segment_use.hpp"

namespace bufmap::detail {
namespace {

constexpr std::size_t kMaxCapacity = std::size_t{1} << 56;
constexpr std::uint32_t kUnbuilt = 0, kReady = 1, kAbandoned = 2;

struct alignas(kAlignment) SegmentHeader {
  Stamp stamp;
  std::uint64_t capacity;
  std::uint64_t max_regions;
  UseRecord use;
  std::uint64_t sizes;  // Zero up to release 0.2.0, when a table asked for less room.
};
static_assert(offsetof(SegmentHeader, use) == UseRecord::kOffset);

std::size_t entries_offset(const Segment::Config& config) {
  return sizeof(SegmentHeader) + align_up(config.max_regions * sizeof(std::uint32_t), kAlignment);
}

bool is_region_name(std::string_view name) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  return !name.empty() && name.size() <= BUFMAP_REGION_MAX_NAME &&
         std::none_of(name.begin(), name.end(), is_control);
}

bool take(Owner& owner) {
  const ProcessId self = os::current_process(&owner);
  const Owner::State seen = owner.state();
  return seen.is_free() ? owner.try_claim(self)
                        : os::is_dead(seen.holder(), &owner) && owner.try_adopt(seen, self);
}

}  // namespace

struct alignas(kAlignment) RegionDirectory::Entry {
  // Pairs with the releases in build() and obtain().
  std::uint32_t current_state() const { return state.load(acquire); }
  std::string_view current_name() const { return {name, strnlen(name, sizeof name)}; }

  Owner builder;
  Atomic<std::uint32_t> state;
  std::uint32_t config_size;  // This and `config` are the builder's until the state is ready.
  std::uint64_t offset;
  std::uint64_t size;
  char name[BUFMAP_REGION_MAX_NAME + 1];
  std::byte config[Recipe::kMaxConfigBytes];
};

Result<std::size_t> RegionDirectory::bytes(const Segment::Config& config) {
  if (config.capacity == 0) {
    return Status::bad_capacity;
  }
  if (config.capacity > kMaxCapacity) {
    return Status::size_overflow;
  }
  if (config.max_regions == 0 || config.max_regions > BUFMAP_SEGMENT_MAX_REGIONS) {
    return Status::bad_option;
  }
  return entries_offset(config) + config.max_regions * sizeof(Entry) +
         align_up(config.capacity, kAlignment);
}

Status RegionDirectory::create(Memory memory, const Segment::Config& config) {
  const Result<std::size_t> needed = bytes(config);
  if (const Status status = needed ? check_memory(memory, *needed) : needed.status();
      status != Status::ok) {
    return status;
  }
  auto* header = reinterpret_cast<SegmentHeader*>(memory.data());
  header->stamp.seal(kUnfinishedSegmentFormat);
  std::fill(memory.data() + sizeof(Stamp), RegionDirectory(memory, config).room_.data(),
            std::byte{0});
  header->capacity = config.capacity;
  header->max_regions = config.max_regions;
  header->sizes = 1;
  header->stamp.seal(kSegmentFormat);
  return Status::ok;
}

// A program that adds up its structures' bytes() asks for more than it did under an older release.
bool RegionDirectory::matches(Memory memory, const Segment::Config& config) {
  const auto& header = *reinterpret_cast<const SegmentHeader*>(memory.data());
  return header.max_regions == config.max_regions &&
         (header.sizes == 0 ? header.capacity <= config.capacity
                            : header.capacity == config.capacity);
}

Result<Segment::Config> RegionDirectory::open(Memory memory) {
  if (const Status status = check_memory(memory, sizeof(Stamp)); status != Status::ok) {
    return status;
  }
  const auto& stamp = *reinterpret_cast<const Stamp*>(memory.data());
  if (stamp.check(kUnfinishedSegmentFormat) != Status::foreign_memory) {
    return Status::half_built;
  }
  if (const Status status = stamp.check(kSegmentFormat); status != Status::ok) {
    return status;
  }
  if (memory.size() < sizeof(SegmentHeader)) {
    return Status::truncated;
  }
  const auto* header = reinterpret_cast<const SegmentHeader*>(memory.data());
  const Segment::Config config{header->capacity, header->max_regions};
  const Result<std::size_t> needed = bytes(config);
  if (!needed) {
    return Status::corrupt;
  }
  if (memory.size() < *needed) {
    return Status::truncated;
  }
  if (const Result<Summary> summary = RegionDirectory(memory, config).list({}); !summary) {
    return summary.status();
  }
  return config;
}

RegionDirectory::RegionDirectory(Memory memory, const Segment::Config& config)
    : list_(reinterpret_cast<Atomic<std::uint32_t>*>(memory.data() + sizeof(SegmentHeader)),
            config.max_regions),
      entries_(reinterpret_cast<Entry*>(memory.data() + entries_offset(config))),
      room_(reinterpret_cast<std::byte*>(entries_ + config.max_regions),
            align_up(config.capacity, kAlignment)) {}

// Checks each entry that is not abandoned, and calls visit(entry, ready).
template <class Visit>
Result<RegionDirectory::Summary> RegionDirectory::walk(Visit visit) const {
  Summary summary;
  std::size_t ready_end = 0;  // An unbuilt entry may be abandoned, and overlaid, as we walk.
  for (; summary.listed < list_.size(); ++summary.listed) {
    const std::uint32_t link = list_[summary.listed].load(acquire);  // Pairs with append().
    if (link == 0) {
      break;
    }
    if (link > list_.size()) {
      return Status::corrupt;
    }
    Entry& entry = entries_[link - 1];
    const std::uint32_t state = entry.current_state();
    if (state == kAbandoned) {
      continue;
    }
    const bool inside = entry.offset >= ready_end && entry.offset <= room_.size() &&
                        entry.offset % kAlignment == 0 && entry.size <= room_.size() - entry.offset;
    if (state > kAbandoned || !inside || entry.size == 0 || !is_region_name(entry.current_name()) ||
        (state == kReady && entry.config_size > sizeof entry.config)) {
      return Status::corrupt;
    }
    summary.end = align_up(entry.offset + entry.size, kAlignment);
    ready_end = state == kReady ? summary.end : ready_end;
    ++summary.regions;
    visit(entry, state == kReady);
  }
  summary.available = room_.size() - summary.end;
  return summary;
}

Result<RegionDirectory::Summary> RegionDirectory::search(std::string_view name,
                                                         Entry*& found) const {
  found = nullptr;
  if (!is_region_name(name)) {
    return Status::bad_name;
  }
  return walk([&](Entry& entry, bool) { found = entry.current_name() == name ? &entry : found; });
}

Result<RegionDirectory::Summary> RegionDirectory::list(std::span<Region> regions) const {
  std::size_t count = 0;
  return walk([&](const Entry& entry, bool ready) {
    if (count < regions.size()) {
      regions[count++] = {entry.name, ready ? memory_of(entry).data() : nullptr, entry.size};
    }
  });
}

Result<Memory> RegionDirectory::find(std::string_view name, Backoff backoff) const {
  for (;;) {
    Entry* entry = nullptr;
    if (const Result<Summary> seen = search(name, entry); !seen || entry == nullptr) {
      return seen ? Status::not_found : seen.status();
    }
    // The builder is judged first, since it makes the region ready before it leaves.
    const ProcessId builder = entry->builder.holder();
    const bool in_progress = builder != ProcessId::none && !os::is_dead(builder, entry);
    const std::uint32_t state = entry->current_state();
    if (state == kReady) {
      return memory_of(*entry);
    }
    if (state == kUnbuilt && !(in_progress && backoff.sleep())) {
      return Status::half_built;
    }
  }
}

Result<Memory> RegionDirectory::obtain(std::string_view name, const Recipe& recipe, bool may_create,
                                       Backoff backoff) const {
  if (recipe.size() == 0) {
    return Status::bad_capacity;
  }
  for (;;) {
    Entry* entry = nullptr;
    const Result<Summary> seen = search(name, entry);
    if (!seen) {
      return seen.status();
    }
    if (entry != nullptr && entry->current_state() == kReady) {
      if (!recipe.matches(entry->size, {entry->config, entry->config_size})) {
        return Status::region_mismatch;
      }
      return memory_of(*entry);
    }
    if (!may_create) {
      return Status::permission;
    }

    if (entry == nullptr) {
      if (seen->listed == list_.size()) {
        return Status::too_many_regions;
      }
      if (recipe.size() > seen->available) {
        return Status::segment_full;
      }
      entry = take_blank();
      if (entry != nullptr && append(*entry, *seen, name, recipe.size())) {
        return build(*entry, recipe);
      }
    } else if (!take(entry->builder)) {
      entry = nullptr;
    } else if (entry->current_state() == kUnbuilt) {
      if (entry->size == recipe.size()) {
        return build(*entry, recipe);
      }
      entry->state.store(kAbandoned, release);
    }

    if (entry != nullptr) {
      entry->builder.give_up();  // The directory has changed: look again.
    } else if (!backoff.sleep()) {
      return Status::half_built;
    }
  }
}

bool RegionDirectory::is_listed(std::size_t slot) const {
  // Relaxed: whoever takes an entry has seen all that its last holder did.
  return std::any_of(list_.begin(), list_.end(),
                     [&](const auto& link) { return link.load(relaxed) == slot + 1; });
}

RegionDirectory::Entry* RegionDirectory::take_blank() const {
  for (std::size_t slot = 0; slot < list_.size(); ++slot) {
    if (!is_listed(slot) && take(entries_[slot].builder)) {
      if (!is_listed(slot)) {
        return &entries_[slot];
      }
      entries_[slot].builder.give_up();
    }
  }
  return nullptr;
}

// Fails if the list has grown since it was `seen`.
bool RegionDirectory::append(Entry& blank, const Summary& seen, std::string_view name,
                             std::size_t size) const {
  blank.offset = seen.end;
  blank.size = size;
  std::memset(blank.name, 0, sizeof blank.name);
  std::memcpy(blank.name, name.data(), name.size());
  std::uint32_t none = 0;
  const auto link = static_cast<std::uint32_t>(&blank - entries_) + 1;
  return list_[seen.listed].compare_exchange(none, link, release, relaxed);
}

Result<Memory> RegionDirectory::build(Entry& entry, const Recipe& recipe) const {
  const Status status = recipe.build(memory_of(entry));
  if (status == Status::ok) {
    entry.config_size = static_cast<std::uint32_t>(recipe.config().size());
    std::copy(recipe.config().begin(), recipe.config().end(), entry.config);
    entry.state.store(kReady, release);
  }
  entry.builder.give_up();
  return status == Status::ok ? Result<Memory>(memory_of(entry)) : status;
}

Memory RegionDirectory::memory_of(const Entry& entry) const {
  return room_.subspan(entry.offset, entry.size);
}

}  // namespace bufmap::detail
