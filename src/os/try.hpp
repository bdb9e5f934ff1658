// Passing an error up, for code in which nearly every call can fail.
#pragma once

#include <bufmap/status.hpp>

namespace bufmap::detail {

inline Status status_in(Status status) noexcept { return status; }
inline void take_value(Status) noexcept {}

template <class T>
Status status_in(const Result<T>& result) noexcept {
  return result.status();
}
template <class T>
T take_value(Result<T>& result) noexcept {
  return *std::move(result);
}

}  // namespace bufmap::detail

// Returns the error of a Status or a Result from the enclosing function, or else gives the value.
#define BUFMAP_TRY(...)                                               \
  __extension__({                                                     \
    auto tried = (__VA_ARGS__);                                       \
    if (::bufmap::detail::status_in(tried) != ::bufmap::Status::ok) { \
      return ::bufmap::detail::status_in(tried);                      \
    }                                                                 \
    ::bufmap::detail::take_value(tried);                              \
  })
