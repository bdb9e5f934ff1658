/// @file
/// Where a buffer pool's pages live: the interface, and an implementation on files.
#pragma once

#include <bufmap/c/storage.h>
#include <bufmap/status.hpp>
#include <bufmap/tag.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace bufmap {

/// One process's way to the pages. It does not own its context.
using Storage = bufmap_storage;

/// A class with the functions of bufmap_storage, and their duties. They must not throw.
template <class T>
concept StorageBackend = requires(T& backend, const Tag& tag, const Range& range,
                                  std::span<std::byte> page) {
  { backend.page_size() } -> std::convertible_to<std::size_t>;
  { backend.read(tag, page) } -> std::same_as<Status>;
  { backend.write(tag, std::span<const std::byte>(page)) } -> std::same_as<Status>;
  { backend.size(tag) } -> std::same_as<Result<std::uint32_t>>;
  { backend.drop(range) } -> std::same_as<Status>;
  { backend.sync() } -> std::same_as<Status>;
};

/// What a storage can do beyond its five functions.
using StorageExtensions = bufmap_storage_extensions;

/// As bufmap_storage_set_extensions(). `extensions` must outlive the storage's clients.
BUFMAP_API Status set_extensions(Storage& storage, const StorageExtensions* extensions) noexcept;

namespace detail {

template <class T>
constexpr StorageExtensions extensions_for() noexcept {
  StorageExtensions all{};
  all.read = [](void* context, const Tag* tag, void* page) noexcept {
    T& self = *static_cast<T*>(context);
    return static_cast<int>(self.read(*tag, {static_cast<std::byte*>(page), self.page_size()}));
  };
  all.write = [](void* context, const Tag* tag, const void* page) noexcept {
    T& self = *static_cast<T*>(context);
    return static_cast<int>(
        self.write(*tag, {static_cast<const std::byte*>(page), self.page_size()}));
  };
  all.sync = [](void* context) noexcept {
    return static_cast<int>(static_cast<T*>(context)->sync());
  };
  if constexpr (requires { &T::bind_pool; }) {
    all.bind_pool = [](void* context, std::uint64_t pool) noexcept {
      return static_cast<int>(static_cast<T*>(context)->bind_pool(pool));
    };
    all.unbind_pool = [](void* context, std::uint64_t pool) noexcept {
      static_cast<T*>(context)->unbind_pool(pool);
    };
  }
  if constexpr (requires(T & self, Tag tag, std::span<void* const> pages) {
                  { self.read_pages(tag, pages) } -> std::same_as<Status>;
                }) {
    all.read_pages = [](void* context, const Tag* first, void* const* pages,
                        std::uint32_t count) noexcept {
      return static_cast<int>(static_cast<T*>(context)->read_pages(*first, {pages, count}));
    };
  }
  if constexpr (requires(T & self, Tag tag, std::span<const void* const> pages) {
                  { self.write_pages(tag, pages) } -> std::same_as<Status>;
                }) {
    all.write_pages = [](void* context, const Tag* first, const void* const* pages,
                         std::uint32_t count) noexcept {
      return static_cast<int>(static_cast<T*>(context)->write_pages(*first, {pages, count}));
    };
  }
  if constexpr (requires(T & self, Tag tag, std::uint32_t count) {
                  { self.grow_fork(tag, count) } -> std::same_as<Status>;
                }) {
    all.grow_fork = [](void* context, const Tag* first, std::uint32_t count) noexcept {
      return static_cast<int>(static_cast<T*>(context)->grow_fork(*first, count));
    };
  }
  if constexpr (requires(T & self, const Range* range) {
                  { self.sync_range(range, true) } -> std::same_as<Status>;
                }) {
    all.sync_range = [](void* context, const bufmap_range* fields, int wait) noexcept {
      const Range range(fields != nullptr ? *fields : bufmap_range{});
      return static_cast<int>(
          static_cast<T*>(context)->sync_range(fields != nullptr ? &range : nullptr, wait != 0));
    };
  }
  if constexpr (requires(T & self, Tag tag) {
                  { self.is_temporary(tag) } -> std::same_as<bool>;
                }) {
    all.is_temporary = [](void* context, const Tag* fork) noexcept {
      return static_cast<T*>(context)->is_temporary(*fork) ? 1 : 0;
    };
  }
  if constexpr (requires(T & self, Range range) {
                  { self.forget(range) } -> std::same_as<Status>;
                }) {
    all.forget = [](void* context, const bufmap_range* range) noexcept {
      return static_cast<int>(static_cast<T*>(context)->forget(Range(*range)));
    };
  }
  return all;
}

template <class T>
inline constexpr StorageExtensions kExtensionsFor = extensions_for<T>();

}  // namespace detail

/// A Storage that calls `backend`, which must outlive the clients that are given it. It also calls
/// those of these members that the class has, as StorageExtensions describes them:
///
///     Status bind_pool(std::uint64_t pool);  // with void unbind_pool(std::uint64_t pool)
///     Status read_pages(const Tag& first, std::span<void* const> pages);
///     Status write_pages(const Tag& first, std::span<const void* const> pages);
///     Status grow_fork(const Tag& first, std::uint32_t count);
///     Status sync_range(const Range* range, bool wait);
///     Status forget(const Range& range);
///     bool is_temporary(const Tag& fork);
template <StorageBackend T>
Storage make_storage(T& backend) noexcept {
  const StorageExtensions& extensions = detail::kExtensionsFor<T>;
  Storage storage{};
  storage.context = &backend;
  storage.page_size = backend.page_size();
  storage.read = extensions.read;
  storage.write = extensions.write;
  storage.size = [](void* context, const Tag* fork, std::uint32_t* blocks) noexcept {
    const Result<std::uint32_t> size = static_cast<T*>(context)->size(*fork);
    *blocks = size ? *size : 0;
    return static_cast<int>(size.status());
  };
  storage.drop = [](void* context, const bufmap_range* range) noexcept {
    return static_cast<int>(static_cast<T*>(context)->drop(Range(*range)));
  };
  storage.sync = extensions.sync;
  if (extensions.bind_pool != nullptr || extensions.read_pages != nullptr ||
      extensions.write_pages != nullptr || extensions.grow_fork != nullptr ||
      extensions.sync_range != nullptr || extensions.is_temporary != nullptr ||
      extensions.forget != nullptr) {
    static_cast<void>(set_extensions(storage, &extensions));  // They fit by construction.
  }
  return storage;
}

/// A host's own names for the files of a FileStorage.
using FileNames = bufmap_file_names;

/// As bufmap_file_storage_options.
struct FileStorageOptions {
  std::uint32_t open_files = 64;  ///< From 1 to BUFMAP_FILE_STORAGE_MAX_OPEN_FILES.
  bool direct_io = false;
  bool read_only = false;
  const FileNames* names = nullptr;
  std::uint32_t segment_blocks = 0;
  int (*is_temporary)(const Tag* fork) = nullptr;
};

/// A directory of forks' files. Threads may share it, and a forked child may use its
/// parent's. It must outlive its clients, but may be moved. See docs/storage.md.
class FileStorage {
 public:
  /// Creates the directory (not its parents) if it is missing. Fails with Status::file_format if it
  /// was made with another page size, kind of names, size of segment or format version.
  BUFMAP_API static Result<FileStorage> open(const char* directory, std::size_t page_size = 8192,
                                             const FileStorageOptions& options = {}) noexcept;

  FileStorage(FileStorage&& other) noexcept : storage_(std::exchange(other.storage_, {})) {}
  FileStorage& operator=(FileStorage other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  /// No substitute for a flush.
  BUFMAP_API ~FileStorage();

  operator const Storage&() const& noexcept { return storage_; }
  operator const Storage&() const&& = delete;

 private:
  explicit FileStorage(const Storage& storage) noexcept : storage_(storage) {}

  Storage storage_;
};

}  // namespace bufmap
