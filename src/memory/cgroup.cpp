#include "memory/cgroup.hpp"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string_view>

#include "os/procfs.hpp"

namespace bufmap::detail::cgroup {
namespace {

// Removes and returns what `text` has ahead of the first `separator`.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view word(text.data(), std::min(text.find(separator), text.size()));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

// The member of that name refers to the C++ runtime unless it is optimised.
bool starts_with(std::string_view text, std::string_view prefix) {
  return text.rfind(prefix, 0) == 0;
}

bool lists(std::string_view names, std::string_view name) {
  while (!names.empty()) {
    if (take(names, ',') == name) {
      return true;
    }
  }
  return false;
}

class Path {
 public:
  std::string_view view() const { return {text_, size_}; }
  void shorten(std::size_t size) { size_ = size; }

  // What does not fit is dropped. The kernel refuses any path that starts with the rest.
  void append(std::string_view text) {
    const std::size_t count = std::min(text.size(), sizeof text_ - size_);
    std::copy_n(text.data(), count, text_ + size_);
    size_ += count;
  }
  // mountinfo writes a space, a tab, a newline or a backslash as \ and three octal digits.
  void append_escaped(std::string_view text) {
    for (append(take(text, '\\')); text.size() >= 3; append(take(text, '\\'))) {
      const auto byte = static_cast<char>((text[0] & 7) << 6 | (text[1] & 7) << 3 | (text[2] & 7));
      append({&byte, 1});
      text.remove_prefix(3);
    }
  }

 private:
  char text_[PATH_MAX];
  std::size_t size_ = 0;
};

// The directory of one group, in the hierarchy that has some controller.
class Group {
 public:
  // Starts at this process's own group.
  explicit Group(std::string_view controller) {
    Path name;
    procfs::for_each_line("/proc/self/cgroup", [&](std::string_view line) {
      take(line, ':');
      const std::string_view controllers = take(line, ':');
      // The line of version 2 names no controller. It has those that version 1 does not.
      if (!version_1_ && (controllers.empty() || lists(controllers, controller))) {
        version_1_ = !controllers.empty();
        name.shorten(0);
        name.append(take(line, '\n'));
      }
    });
    // The name of a group outside our cgroup namespace starts with "/..".
    if (starts_with(name.view(), "/") && !starts_with(name.view(), "/..")) {
      procfs::for_each_line("/proc/self/mountinfo",
                            [&](const char* line) { try_mount(line, controller, name.view()); });
    }
  }

  bool exists() const { return mount_size_ != 0; }
  bool is_version_1() const { return version_1_; }

  void go_to_parent() {
    if (directory_.view().size() > mount_size_) {
      directory_.shorten(directory_.view().rfind('/'));
    } else {
      mount_size_ = 0;
    }
  }

  // Absent if the file or the key is, or if the file says "max".
  std::optional<std::size_t> read(const char* file, std::string_view key = "") const {
    char path[PATH_MAX + NAME_MAX + 2];
    const std::string_view directory = directory_.view();
    std::snprintf(path, sizeof path, "%.*s/%s", static_cast<int>(directory.size()),
                  directory.data(), file);
    return procfs::number(path, key);
  }

  // What the usage in `file` leaves of `limit`, once `reclaimable` bytes of it have gone.
  std::size_t room(std::optional<std::size_t> limit, const char* file,
                   std::size_t reclaimable = 0) const {
    if (!limit) {
      return SIZE_MAX;
    }
    const std::size_t usage = read(file).value_or(0);
    return *limit - std::min(*limit, usage - std::min(usage, reclaimable));
  }

 private:
  // The fields are: two ids, the device, the group at the mount's root, the mount point, options up
  // to a "-", the type, the source, and more options. A later mount may cover an earlier one.
  void try_mount(std::string_view line, std::string_view controller, std::string_view name) {
    for (int field = 0; field < 3; ++field) {
      take(line, ' ');
    }
    const std::string_view escaped_root = take(line, ' ');
    const std::string_view point = take(line, ' ');
    while (!line.empty() && take(line, ' ') != "-") {
    }
    const std::string_view type = take(line, ' ');
    take(line, ' ');
    if (version_1_ ? type != "cgroup" || !lists(take(line, '\n'), controller) : type != "cgroup2") {
      return;
    }
    Path root;
    root.append_escaped(escaped_root != "/" ? escaped_root : "");
    if (!starts_with(name, root.view())) {
      return;
    }
    name.remove_prefix(root.view().size());
    if (name.empty() || name.front() == '/') {
      directory_.shorten(0);
      directory_.append_escaped(point);
      mount_size_ = directory_.view().size();
      directory_.append(name != "/" ? name : "");
    }
  }

  Path directory_;
  std::size_t mount_size_ = 0;  // The length of the mount point, or zero if there is no group.
  bool version_1_ = false;
};

// The room under each of the limits that a group may have.
struct Rooms {
  void narrow(const Rooms& other) {
    memory = std::min(memory, other.memory);
    swap = std::min(swap, other.swap);
    both = std::min(both, other.both);
  }

  std::size_t memory = SIZE_MAX, swap = SIZE_MAX, both = SIZE_MAX;
};

Rooms rooms_in_version_1(const Group& group) {
  const auto stat = [&](std::string_view key) { return group.read("memory.stat", key); };
  // This version does not say how much of the kernel's own memory is cache, so all of it counts.
  const std::size_t cache = stat("total_inactive_file ").value_or(0) +
                            stat("total_active_file ").value_or(0) +
                            group.read("memory.kmem.usage_in_bytes").value_or(0);
  // These two limits include those of hidden groups.
  return {
      .memory = group.room(stat("hierarchical_memory_limit "), "memory.usage_in_bytes", cache),
      .both = group.room(stat("hierarchical_memsw_limit "), "memory.memsw.usage_in_bytes", cache)};
}

Rooms rooms_in_version_2(const Group& group) {
  const std::optional<std::size_t> limit = group.read("memory.max");
  std::size_t cache = 0;
  for (const char* key : {"inactive_file ", "active_file ", "slab_reclaimable "}) {
    cache += limit ? group.read("memory.stat", key).value_or(0) : 0;
  }
  return {.memory = group.room(limit, "memory.current", cache),
          .swap = group.room(group.read("memory.swap.max"), "memory.swap.current")};
}

}  // namespace

std::size_t memory_room(std::size_t swap) noexcept {
  Group group("memory");
  // A group that reaches its limit never swaps at a swappiness of zero.
  const std::optional<std::size_t> swappiness = group.exists() && group.is_version_1()
                                                    ? group.read("memory.swappiness")
                                                    : procfs::number("/proc/sys/vm/swappiness");
  Rooms rooms{.swap = swappiness != std::size_t{0} ? swap : 0};
  for (; group.exists(); group.go_to_parent()) {
    rooms.narrow(group.is_version_1() ? rooms_in_version_1(group) : rooms_in_version_2(group));
  }
  return std::min(rooms.memory + std::min(rooms.swap, SIZE_MAX - rooms.memory), rooms.both);
}

std::size_t huge_page_room(std::size_t page_bytes) noexcept {
  Group group("hugetlb");
  const int unit = page_bytes >> 30 != 0 ? 3 : page_bytes >> 20 != 0 ? 2 : 1;
  char limit[64], usage[64];
  const auto name = [&](char(&file)[64], const char* version_1, const char* version_2) {
    std::snprintf(file, sizeof file, "hugetlb.%zu%cB.%s", page_bytes >> 10 * unit, " KMG"[unit],
                  group.is_version_1() ? version_1 : version_2);
  };
  name(limit, "limit_in_bytes", "max");
  name(usage, "usage_in_bytes", "current");
  std::size_t room = SIZE_MAX;
  for (; group.exists(); group.go_to_parent()) {
    room = std::min(room, group.room(group.read(limit), usage));
  }
  return room;
}

std::size_t cpu_quota() noexcept {
  std::size_t cpus = SIZE_MAX;
  for (Group group("cpu"); group.exists(); group.go_to_parent()) {
    // Version 2 has the period after the quota, on one line. With no limit, version 1 says -1.
    const bool old = group.is_version_1();
    const std::size_t quota = group.read(old ? "cpu.cfs_quota_us" : "cpu.max").value_or(SIZE_MAX);
    char key[24];
    std::snprintf(key, sizeof key, "%zu ", quota);
    const std::size_t period =
        (old ? group.read("cpu.cfs_period_us") : group.read("cpu.max", key)).value_or(0);
    if (quota != SIZE_MAX && period != 0) {
      cpus = std::min(cpus, std::max(quota, period) / period);
    }
  }
  return cpus;
}

}  // namespace bufmap::detail::cgroup
