// A storage's reserved words hold the address of its extensions, the context that they were set
// with, and a checksum of the two. The checksum tells them from stray words before any is followed.
#include "storage/extensions.hpp"

#include <bufmap/detail/table/hash.hpp>

#include <bit>
#include <cstdint>
#include <cstring>

#include "os/reserved.hpp"

namespace bufmap {
namespace detail {
namespace {

struct ReservedWords {
  static ReservedWords of(const StorageExtensions* extensions, void* context) noexcept {
    constexpr std::uint64_t kSeed = 0x73746f7261676531;
    const Key key{std::bit_cast<std::uintptr_t>(extensions), std::bit_cast<std::uintptr_t>(context),
                  1};
    return {extensions, context, hash(key, kSeed) | 1, 0};
  }
  bool operator==(const ReservedWords&) const = default;

  const StorageExtensions* extensions;
  void* context;
  std::uint64_t checksum, unused;
};
static_assert(sizeof(ReservedWords) == sizeof(Storage::reserved));

template <class... Functions>
bool all_or_none(Functions... functions) noexcept {
  return ((functions != nullptr) && ...) || ((functions == nullptr) && ...);
}

bool is_well_formed(const StorageExtensions& all) noexcept {
  return all_or_none(all.bind_pool, all.unbind_pool) &&
         all_or_none(all.open_queue, all.start_read, all.finish_read, all.close_queue) &&
         all_zero(all.reserved);
}

}  // namespace

Result<UsableExtensions> usable_extensions(const Storage& storage) noexcept {
  const auto words = std::bit_cast<ReservedWords>(storage.reserved);
  if (words == ReservedWords{}) {
    return UsableExtensions{{}, storage.context};
  }
  if (words != ReservedWords::of(words.extensions, words.context)) {
    return Status::bad_option;
  }
  UsableExtensions usable{*words.extensions, words.context};
  if (storage.context != words.context || storage.read != usable.read) {
    usable.read_pages = nullptr;
    usable.open_queue = nullptr;
    usable.start_read = nullptr;
    usable.finish_read = nullptr;
    usable.close_queue = nullptr;
    usable.has_queue = nullptr;
  }
  if (storage.context != words.context || storage.write != usable.write) {
    usable.write_pages = nullptr;
    usable.grow_fork = nullptr;
  }
  return usable;
}

}  // namespace detail

Status set_extensions(Storage& storage, const StorageExtensions* extensions) noexcept {
  detail::ReservedWords words{};
  if (extensions != nullptr) {
    if (extensions->read != storage.read || extensions->write != storage.write ||
        !detail::is_well_formed(*extensions)) {
      return Status::bad_option;
    }
    words = detail::ReservedWords::of(extensions, storage.context);
  }
  std::memcpy(storage.reserved, &words, sizeof words);
  return Status::ok;
}

}  // namespace bufmap
