/// @file
/// The buffer table: a lock-free, linearizable map from tag to buffer id. See docs/table.md.
#pragma once

#include <bufmap/c/table.h>
#include <bufmap/detail/table/hint.hpp>
#include <bufmap/detail/table/table_core.hpp>
#include <bufmap/memory.hpp>
#include <bufmap/status.hpp>
#include <bufmap/tag.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

struct bufmap_client;

namespace bufmap {

namespace detail {
class BareClient;
class BareTable;
}  // namespace detail

/// A handle to a table in the caller's memory. Copies refer to the same table, and any thread may
/// use them. Entries are reached through a Client.
class Table {
 public:
  class Client;
  using Stats = bufmap_table_stats;

  static constexpr std::size_t kMaxCapacity = BUFMAP_TABLE_MAX_CAPACITY;
  static constexpr std::size_t kMaxClients = BUFMAP_TABLE_MAX_CLIENTS;

  struct Config {
    std::size_t capacity = 0;     ///< Below this many entries, an insert never fails.
    std::size_t max_clients = 0;  ///< The most clients that are attached at once.
    std::uint64_t seed = 0;       ///< Varies the hash. Make it random if others can choose tags.

    friend bool operator==(const Config&, const Config&) = default;
  };

  BUFMAP_API static Result<std::size_t> bytes(const Config& config) noexcept;
  BUFMAP_API static Result<Table> create(Memory memory, const Config& config) noexcept;
  /// The same for memory that is all zeros, such as a fresh mapping. It is faster, since it
  /// writes only a header, and asks the kernel for the buckets' pages in one call.
  BUFMAP_API static Result<Table> create_in_zeros(Memory memory, const Config& config) noexcept;
  /// Writes nothing, so read-only memory will do for config(), stats() and check().
  BUFMAP_API static Result<Table> open(Memory memory) noexcept;

  Config config() const noexcept {
    return {view_.capacity, view_.clients.count(), detail::salt(view_.salt)};
  }
  /// Whether `other` describes it. Its size depends on the release that created it too.
  bool matches(const Config& other) const noexcept { return other == config(); }

  /// Takes a client slot. When none is free it first recovers those of dead processes.
  BUFMAP_API Result<Client> attach() const noexcept;

  /// Recovers the slots, hazards and nodes of dead processes. Returns how many slots.
  BUFMAP_API std::size_t recover() const noexcept;

  /// Scans the table. Exact while nobody writes, and approximate otherwise.
  BUFMAP_API Stats stats() const noexcept;

  /// Checks the invariants. It is safe beside writers, and sees the most without them. On
  /// Status::corrupt, `*problem` (if given) is a static description.
  BUFMAP_API Status check(const char** problem = nullptr) const noexcept;

 private:
  friend class detail::BareClient;
  friend class detail::BareTable;

  explicit Table(const detail::TableView& view) noexcept : view_(view) {}

  detail::TableView view_;
};

/// An attachment to a table. One thread uses it at a time, in the process that attached. Its
/// operations are lock-free, and call neither malloc nor the kernel. A forked child's copy can only
/// read: a write fails with Status::inherited, and erase() and erase_if() abort with its message.
class Table::Client {
 public:
  Client(Client&& other) noexcept = default;
  Client& operator=(Client other) noexcept {
    std::swap(core_, other.core_);
    std::swap(slot_, other.slot_);
    return *this;
  }
  /// Frees the slot, unless this is a forked child's copy.
  BUFMAP_API ~Client();

  /// The answer can be stale when it returns: pin the buffer, check its tag, and retry.
  BUFMAP_INLINE std::optional<BufferId> lookup(const Tag& tag) noexcept {
    return found(core_.lookup(tag));
  }

  /// Lookups whose cache misses overlap. A miss is BUFMAP_NONE. Each is atomic; the batch is not.
  Status lookup_batch(std::span<const Tag> tags, std::span<BufferId> buffers) noexcept {
    if (buffers.size() < tags.size()) {
      return Status::short_buffer;
    }
    core_.lookup_batch(tags.data(), tags.size(), buffers.data());
    return Status::ok;
  }

  /// A faster lookup that may be wrong either way: it may miss a tag that is present, or give an id
  /// that was inserted for another. Pin the buffer and check its tag, and fall back on lookup(). It
  /// usually reads 32 bytes of a small array, writes nothing, and orders no other access to memory.
  BUFMAP_INLINE std::optional<BufferId> lookup_hint(const Tag& tag) const noexcept {
    return found(detail::lookup_hint(core_.table, tag));
  }

  /// Hints whose cache misses overlap. A miss is BUFMAP_NONE.
  Status lookup_hint_batch(std::span<const Tag> tags, std::span<BufferId> buffers) const noexcept {
    if (buffers.size() < tags.size()) {
      return Status::short_buffer;
    }
    detail::lookup_hint_batch(core_.table, tags.data(), tags.size(), buffers.data());
    return Status::ok;
  }

  /// Inserts if the tag is absent. The value is the id that was already mapped, if any: success
  /// alone does not mean that it inserted.
  Result<std::optional<BufferId>> insert(const Tag& tag, BufferId buffer) noexcept {
    return found_or_error(core_.insert(tag, buffer));
  }

  /// Maps the tag to `desired` only if it maps to `expected`, in one step, so that no lookup finds
  /// it absent. The value is the id that it mapped to: `expected` exactly when it was replaced.
  Result<std::optional<BufferId>> replace(const Tag& tag, BufferId expected,
                                          BufferId desired) noexcept {
    return found_or_error(core_.replace(tag, expected, desired));
  }

  /// Returns the id that was removed.
  std::optional<BufferId> erase(const Tag& tag) noexcept {
    return *found_or_error(core_.erase(tag, detail::TableClient::kAnyBuffer));
  }

  /// Erases the tag only if it maps to `buffer`, and says whether it did.
  bool erase_if(const Tag& tag, BufferId buffer) noexcept {
    return buffer >= 0 && *found_or_error(core_.erase(tag, buffer)) == buffer;
  }

  /// Calls `visitor(tag, buffer)` exactly once for each entry that is present throughout. Entries
  /// that come or go meanwhile may be seen or missed. The visitor may use this client, and must not
  /// throw. If it returns bool, false ends the visit.
  template <std::invocable<const Tag&, BufferId> Visitor>
  void visit(Visitor visitor) noexcept {
    const auto call = [](void* context, const Tag* tag, BufferId buffer) noexcept {
      auto& target = *static_cast<Visitor*>(context);
      if constexpr (std::is_same_v<decltype(target(*tag, buffer)), bool>) {
        return target(*tag, buffer) ? 0 : 1;
      } else {
        target(*tag, buffer);
        return 0;
      }
    };
    core_.visit(call, &visitor);
  }

  /// Erases every entry in `range` that is present throughout, and returns how many it erased. It
  /// scans the table, unless it is cheaper to try each block of the range.
  BUFMAP_API Result<std::size_t> erase_range(const Range& range) noexcept;

 private:
  friend class Table;
  friend struct ::bufmap_client;

  Client(const detail::TableClient& core, detail::ClientSlot slot) noexcept
      : core_(core), slot_(std::move(slot)) {}

  static std::optional<BufferId> found(std::int32_t code) noexcept {
    return code >= 0 ? std::optional(code) : std::nullopt;
  }
  static Result<std::optional<BufferId>> found_or_error(std::int32_t code) noexcept {
    if (code < BUFMAP_NONE) [[unlikely]] {
      return Status{code};
    }
    return found(code);
  }

  detail::TableClient core_;
  detail::ClientSlot slot_;
};

}  // namespace bufmap
