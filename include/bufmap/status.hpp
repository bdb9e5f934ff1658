/// @file
/// How bufmap reports errors. It never throws: the core runs without a C++ runtime.
#pragma once

#include <bufmap/c/status.h>
#include <bufmap/detail/os/fatal.hpp>

#include <optional>
#include <type_traits>
#include <utility>

namespace bufmap {

/// Success, or the cause of a failure. `Status::table_full` equals `BUFMAP_E_TABLE_FULL`, and so
/// on.
// clang-format off
enum class [[nodiscard]] Status : int {
  ok = BUFMAP_OK,
#define BUFMAP_DETAIL_STATUS(NAME, name, value, message) name = (value),
  BUFMAP_DETAIL_ERRORS(BUFMAP_DETAIL_STATUS)
#undef BUFMAP_DETAIL_STATUS
};
// clang-format on

/// A static string that names the cause.
BUFMAP_API const char* message(Status status) noexcept;

/// A value, or the Status that says why there is none.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) noexcept : value_(std::move(value)) {}
  /// `error` must not be Status::ok.
  Result(Status error) noexcept : status_(error) { BUFMAP_ASSERT(error != Status::ok); }

  bool ok() const noexcept { return value_.has_value(); }
  /// As ok(). A Result<bool> lacks it, since a test of one would read as a test of its value.
  explicit operator bool() const noexcept requires(!std::is_same_v<T, bool>) { return ok(); }
  Status status() const noexcept { return status_; }

  /// The value. Without one, prints the error's message and aborts.
  T& operator*() & noexcept { return checked(*this); }
  const T& operator*() const& noexcept { return checked(*this); }
  T operator*() && noexcept { return std::move(checked(*this)); }
  T* operator->() noexcept { return &checked(*this); }
  const T* operator->() const noexcept { return &checked(*this); }

 private:
  template <class Self>
  static auto& checked(Self& self) noexcept {
    if (!self.value_.has_value()) [[unlikely]] {
      detail::fatal(message(self.status_));
    }
    return *self.value_;
  }

  std::optional<T> value_;
  Status status_ = Status::ok;
};

}  // namespace bufmap
