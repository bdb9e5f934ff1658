// Memory for the structures that a suite measures.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>
#include <bufmap/memory.hpp>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace bufmap::bench {

// Zeroed, page-aligned memory. No page is allocated before it is used.
class Mapping {
 public:
  enum class Kind {
    shared,       // In small pages that client processes see too.
    small_pages,  // Private, and never in huge pages.
    huge_pages,   // Private, and in transparent huge pages where the kernel grants them.
  };

  explicit Mapping(std::size_t bytes, Kind kind = Kind::shared);

  Memory span() const { return memory_; }
  void* data() const { return memory_.data(); }
  std::size_t size() const { return memory_.size(); }

 private:
  detail::Mapping mapping_;
  Memory memory_;  // Without the rest of the last huge page.
};

// Throws std::runtime_error, naming `what` and the cause, unless all is well.
inline void require(Status status, const char* what) {
  if (status != Status::ok) {
    throw std::runtime_error(std::string(what) + ": " + message(status));
  }
}
template <class T>
T require(Result<T> result, const char* what) {
  require(result.status(), what);
  return *std::move(result);
}

// Builds a fixture on first use, and keeps it until another key is asked for. So a sweep builds
// each once, holds one at a time, and builds none for the points that a filter leaves out.
template <class T, class Key = std::string>
class Cached {
 public:
  template <class... Arguments>
  T& get(const Key& key, Arguments&&... arguments) {
    if (!value_ || key_ != key) {
      value_.reset();
      value_ = std::make_unique<T>(std::forward<Arguments>(arguments)...);
      key_ = key;
    }
    return *value_;
  }

 private:
  Key key_{};
  std::unique_ptr<T> value_;
};

}  // namespace bufmap::bench
