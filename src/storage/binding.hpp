// The rule that ties a pool or an SLRU to the state of its files.
//
// A random token names that state. STATE has it, and so has each cache that has seen that state. A
// new cache adopts the token, and one that finds another is stale. A cache that changes the files
// renews the token in both places, so that every other cache, every copy of itself and every copy
// of the directory is left with an old one:
//
//   - durably, ahead of the first change since it last had no client;
//   - and at the first change after each sync, at that sync, and as its last client leaves. These
//     are for copies that were made while it ran. The first two wait for nobody, and a sync does
//     not count until its renewal has succeeded.
//
// A client whose storage wraps the file storage knows no directory. At the first change and at the
// sync it names itself to its thread, and the file storage renews the token for it.
//
// Memory may also outlast a boot, and the kernel's unsynced pages do not. So a cache from an
// earlier boot is stale, unless its segment was closed cleanly and it had synced all its changes.
//
//   synced -> changed -> syncing -> synced, or changed if a change ended meanwhile or it failed
//
// All atomics here are sequentially consistent, since a system call is never far.
#pragma once

#include <bufmap/detail/os/origin.hpp>

#include <atomic>
#include <utility>

#include "memory/cache_identity.hpp"
#include "os/try.hpp"

namespace bufmap::detail {

class DataDirectory;
class StateLock;

// What a cache keeps of its files. All zeros stands for a cache that release 0.2.0 or 0.1.0 made.
struct CacheTie {
  static constexpr std::uint64_t kNoToken = 2;               // Tokens are odd.
  static constexpr std::uint32_t kChanged = 0, kSynced = 2;  // Each sync has an odd value.

  // For a cache that is being created in zeroed memory.
  BUFMAP_API void reset() noexcept;

  std::atomic<std::uint64_t> token;
  std::atomic<std::uint64_t> next_token;  // STATE may have it already, if its writer has died.
  std::atomic<std::uint64_t> directory;   // Its identity, until the last client leaves.
  std::atomic<std::uint32_t> boot;        // Zero if it is unknown.
  std::atomic<std::uint32_t> changes;
  std::atomic<std::uint32_t> is_renewed;  // Durably, since the cache last had no client.
  std::atomic<std::uint32_t> has_had_writers;
};
static_assert(sizeof(CacheTie) == 40);

// One client's share in that rule.
class Binding {
 public:
  // `directory` is null for a host's own storage, of which only the boot is judged. Fails with
  // in_use while another cache has clients there, or with stale.
  static Result<Binding> make(CacheIdentity& identity, CacheTie& tie,
                              DataDirectory* directory) noexcept;
  // Keeps other caches out until the directory's mark is released, for one known only by a number.
  static Status exclude_others(DataDirectory& directory, std::uint64_t number) noexcept;
  // For a file storage that is changing or has synced. It does nothing unless this thread's call
  // has come through a wrapper, from a cache that has the directory's token.
  static void renew_for_caller(StateLock& state) noexcept;

  Binding(Binding&& other) noexcept
      : tie_(std::exchange(other.tie_, nullptr)),
        directory_(other.directory_),
        cache_(other.cache_),
        origin_(other.origin_) {}
  BUFMAP_API ~Binding();

  // The same for all clients of the cache, and for those of no other.
  std::uint64_t number() const noexcept { return cache_.number; }
  // False once it has been moved from, and in a forked child. Then there is nothing to undo.
  bool is_own() const noexcept { return tie_ != nullptr && !origin_.is_inherited(); }
  bool is_synced() const noexcept { return tie_->changes == CacheTie::kSynced; }
  // Whether the cache would be stale in another boot for want of a sync.
  bool owes_sync() const noexcept { return cache_.in_recorded_segment && is_own() && !is_synced(); }

  // Calls `Status work()`, which changes the files.
  template <class Work>
  Status change(Work work) const noexcept {
    const bool is_first =
        tie_->changes != CacheTie::kChanged || (directory_ != nullptr && tie_->is_renewed == 0);
    if (is_first) [[unlikely]] {
      BUFMAP_TRY(begin_change());
    }
    const Status status = work();
    if (is_first || tie_->changes != CacheTie::kChanged) {
      end_change();
    }
    return status;
  }

  // Calls `Status work()`, which makes every finished change durable.
  template <class Work>
  Status sync(Work work) const noexcept {
    const std::uint32_t mark = begin_sync();
    const Status status = work();
    if (mark != CacheTie::kSynced) {
      end_sync(mark, status);
    }
    return status;
  }

 private:
  Binding(CacheTie& tie, DataDirectory* directory, const Admission& cache) noexcept
      : tie_(&tie), directory_(directory), cache_(cache) {}

  BUFMAP_API Status begin_change() const noexcept;
  BUFMAP_API void end_change() const noexcept;
  BUFMAP_API std::uint32_t begin_sync() const noexcept;
  BUFMAP_API void end_sync(std::uint32_t mark, Status status) const noexcept;
  bool try_to_renew() const noexcept;

  CacheTie* tie_;
  DataDirectory* directory_;  // Null unless this client holds it.
  Admission cache_;
  Origin origin_;
};

}  // namespace bufmap::detail
