// What /proc says of processes and of the boot. Every answer is absent where /proc cannot give it.
#pragma once

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "os/file.hpp"

namespace bufmap::detail::procfs {

// Calls visit(const char* line) for each line of a file, and for none if it cannot be read.
template <class Visit>
void for_each_line(const char* path, Visit visit) {
  Result<File> opened = File::open(path, O_RDONLY);
  std::FILE* file = opened ? fdopen(opened->fd(), "r") : nullptr;
  if (file == nullptr) {
    return;
  }
  opened->release();
  char* line = nullptr;
  std::size_t capacity = 0;
  while (getline(&line, &capacity, file) > 0) {
    visit(line);
  }
  std::free(line);
  std::fclose(file);
}

// The number that follows `key` at the start of a line.
std::optional<std::size_t> number_in(const char* line, std::string_view key);
// Likewise, in the first such line of a file.
std::optional<std::size_t> number(const char* path, std::string_view key = "");

struct Process {
  bool exited;  // A zombie with no thread left. A main thread may end before the others.
  std::uint64_t start_ticks;  // On the caller's clock: see boot_time_offset().
  std::uint64_t stack;        // Where its program's stack began, or 0 if that is hidden.
};

// `pid` is in the namespace of /proc, which is the caller's own if has_our_pids().
std::optional<Process> process(pid_t pid);
std::optional<Process> own_process();
bool has_our_pids();

// The ticks that the caller's time namespace adds to every start time, modulo 2^64.
std::optional<std::uint64_t> boot_time_offset();

ino_t pid_namespace();  // Or 0.

// The first 32 bits of the kernel's random name for this boot.
std::optional<std::uint32_t> boot();
inline constinit std::atomic<std::uint32_t> kept_boot{0};  // Unless it is zero, the answer.

}  // namespace bufmap::detail::procfs
