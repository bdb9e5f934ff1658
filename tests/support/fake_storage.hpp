// A storage for make_storage(), any of whose five functions a test can replace.
#pragma once

#include <bufmap/storage.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>

namespace bufmap::test {

class FakeStorage {
 public:
  // Keeps nothing: every fork has `blocks` pages of zeros.
  explicit FakeStorage(std::size_t page_size, std::uint32_t blocks = UINT32_MAX)
      : read([](const Tag&, std::span<std::byte> page) {
          std::ranges::fill(page, std::byte{0});
          return Status::ok;
        }),
        write([](const Tag&, std::span<const std::byte>) { return Status::ok; }),
        size([blocks](const Tag&) { return blocks; }),
        drop([](const Range&) { return Status::ok; }),
        sync([] { return Status::ok; }),
        page_size_(page_size) {}

  // Passes each call on to `inner`, without its extensions.
  explicit FakeStorage(const Storage& inner)
      : read([inner](const Tag& tag, std::span<std::byte> page) {
          return Status{inner.read(inner.context, &tag, page.data())};
        }),
        write([inner](const Tag& tag, std::span<const std::byte> page) {
          return Status{inner.write(inner.context, &tag, page.data())};
        }),
        size([inner](const Tag& fork) {
          std::uint32_t blocks = 0;
          const Status status{inner.size(inner.context, &fork, &blocks)};
          return status == Status::ok ? Result<std::uint32_t>(blocks) : status;
        }),
        drop([inner](const Range& range) {
          return Status{inner.drop(inner.context, &range.fields())};
        }),
        sync([inner] { return Status{inner.sync(inner.context)}; }),
        page_size_(inner.page_size) {}

  // A replacement may refer to the storage's own members.
  FakeStorage(const FakeStorage&) = delete;
  FakeStorage& operator=(const FakeStorage&) = delete;

  std::size_t page_size() const { return page_size_; }

  std::function<Status(const Tag&, std::span<std::byte>)> read;
  std::function<Status(const Tag&, std::span<const std::byte>)> write;
  std::function<Result<std::uint32_t>(const Tag&)> size;
  std::function<Status(const Range&)> drop;
  std::function<Status()> sync;

 private:
  std::size_t page_size_;
};

}  // namespace bufmap::test
