/// @file
/// Declaring a client's process dead, where bufmap cannot tell by itself. See docs/clients.md.
#pragma once

#include <bufmap/c/process.h>
#include <bufmap/status.hpp>

#include <cstdint>

namespace bufmap {

/// As bufmap_process_id().
BUFMAP_API std::uint64_t process_id() noexcept;

/// As bufmap_declare_dead().
BUFMAP_API Status declare_dead(std::uint64_t process) noexcept;

/// As bufmap_supervise_children().
BUFMAP_API void supervise_children() noexcept;

}  // namespace bufmap
