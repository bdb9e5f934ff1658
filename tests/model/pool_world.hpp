// A small pool, with its real table and locks, for the model checker. Pages are plain data, so any
// use of one that the protocol fails to order is a data race.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "model/checker.hpp"
#include "pool/instance.hpp"
#include "support/printers.hpp"

namespace bufmap::test::pool_model {

inline constexpr std::uint32_t kPageBytes = 512;
inline constexpr std::uint32_t kCold = BufferPool::kNeverHot;
inline constexpr std::uint32_t kHotAtOnce = 1;

struct Contents {
  std::uint32_t block, value;
};

constexpr Tag tag_of(std::uint32_t block) { return {1, 2, 3, 0, block}; }

struct Disk {
  static std::size_t page_size() { return kPageBytes; }
  Status read(const Tag& tag, std::span<std::byte> page) {
    if (tag.block >= blocks) {
      return Status::no_such_page;
    }
    if (++reads == failing_read) {
      return Status::read_failed;
    }
    const Contents contents{tag.block, values[tag.block]};
    detail::os::note_write(page.data(), sizeof contents);
    std::memcpy(page.data(), &contents, sizeof contents);
    return Status::ok;
  }
  Status write(const Tag& tag, std::span<const std::byte> page) {
    Contents contents{};
    detail::os::note_read(page.data(), sizeof contents);
    std::memcpy(&contents, page.data(), sizeof contents);
    model::require(tag.block < blocks, "a truncated page was written");
    model::require(contents.block == tag.block, "a page was written in another's place");
    values[tag.block] = contents.value;
    return Status::ok;
  }
  Result<std::uint32_t> size(const Tag& /*fork*/) const { return blocks; }
  Status drop(const Range& range) {
    blocks = range.fields().first.block;
    return Status::ok;
  }
  static Status sync() { return Status::ok; }

  std::uint32_t blocks = 3;
  std::array<std::uint32_t, 3> values{};
  unsigned reads = 0, failing_read = 0;
};

class World {
 public:
  World(std::size_t buffers, std::uint32_t hot_after, unsigned clients = 2, bool moves = false)
      : pool_(*detail::SharedPool::create(memory, {buffers, clients, kPageBytes, hot_after})) {
    pool_.move_after = 1;
    for (unsigned i = 0; i < clients; ++i) {
      if (moves && i == 1) {  // The first client leaves pages where they are, and the rest do not.
        pool_.prediction_pause = 0;
      }
      clients_.at(i).emplace(*detail::PoolClient::attach(pool_, make_storage(disk)));
    }
  }
  World(const World&) = delete;
  ~World() {
    std::ranges::for_each(clients_, [](auto& client) { client.reset(); });
  }

  // Gives the last client another storage, which must outlive the world.
  void reattach_last(const Storage& storage) {
    auto& last = clients_.at(pool_.config.max_clients - 1);
    last.reset();
    last.emplace(*detail::PoolClient::attach(pool_, storage));
  }

  detail::PoolClient& client(unsigned index) { return *clients_.at(index); }
  const detail::SharedPool& pool() const { return pool_; }
  BufferPool::Stats stats() const { return pool_.stats(); }
  BufferId buffer_of(std::uint32_t block) { return client(0).session().lookup(tag_of(block)); }

  // Checks that the page is the right one and up to date. With the exclusive lock it adds one.
  Status use(unsigned index, std::uint32_t block, LockMode mode, bool pin_first = false) {
    bufmap_page pin{};
    const Status status = client(index).get(tag_of(block), pin_first ? LockMode::none : mode, pin);
    if (status != Status::ok) {
      return status;
    }
    if (pin_first) {
      model::require(client(index).lock(pin, mode) == Status::ok, "a lock was refused");
    }
    check(pin);
    model::require(static_cast<Contents*>(pin.data)->block == block, "a client got another page");
    if (mode == LockMode::exclusive) {
      change(index, pin);
    }
    client(index).release(pin);
    return Status::ok;
  }

  // Another client may hold the only buffer.
  void read(unsigned index, std::uint32_t block, bool pin_first = false) {
    expect_usual(use(index, block, LockMode::shared, pin_first));
  }
  void write(unsigned index, std::uint32_t block) {
    expect_usual(use(index, block, LockMode::exclusive));
  }

  void clean_up(unsigned index, std::uint32_t block) {
    bufmap_page pin = get(index, block, LockMode::none);
    EXPECT_EQ(client(index).lock_for_cleanup(pin, detail::kNever), Status::ok);
    change(index, pin);
    client(index).release(pin);
  }

  // For a client that has the page's lock, or its pin in the case of the cleanup lock.
  void check(const bufmap_page& pin) const {
    const auto& contents = *static_cast<const Contents*>(pin.data);
    detail::os::note_read(&contents, sizeof contents);
    model::require(contents.value == latest.at(contents.block), "a client got an old page");
  }
  void change(unsigned index, const bufmap_page& pin) {
    auto& contents = *static_cast<Contents*>(pin.data);
    client(index).mark_dirty(pin);
    detail::os::note_write(&contents, sizeof contents);
    latest.at(contents.block) = ++contents.value;
  }
  bufmap_page get(unsigned index, std::uint32_t block, LockMode mode) {
    bufmap_page pin{};
    model::require(client(index).get(tag_of(block), mode, pin) == Status::ok, "a get failed");
    return pin;
  }

  void heat(std::uint32_t block) {
    read(0, block);
    read(0, block);
    ASSERT_EQ(stats().hot, 1U);
  }

  void expect_nothing_lost() {
    EXPECT_EQ(stats().pins, 0U);
    EXPECT_EQ(client(0).flush(), Status::ok);
    EXPECT_EQ(disk.values, latest);
  }

  Disk disk;
  std::array<std::uint32_t, 3> latest{};

 private:
  static void expect_usual(Status status) {
    model::require(status == Status::ok || status == Status::all_pinned, message(status));
  }

  alignas(kAlignment) static inline std::array<std::byte, 16384> memory;
  detail::SharedPool pool_;
  // A client's tickets come from its address, and decide which slots it reads.
  static inline std::array<std::optional<detail::PoolClient>, 4> clients_;
};

// A periodic time-out would hide a lost wake-up.
inline void search(const model::Body& scenario, unsigned preemptions = 1) {
  model::check(model::bounded(preemptions, 1).without_timeouts().reduced(), scenario);
  model::check(model::seeded(300).without_timeouts(), scenario);
}

// For `scenario(hot_after)`.
inline void search_cold_and_hot(const std::function<void(std::uint32_t)>& scenario,
                                unsigned preemptions = 1) {
  search([&] { scenario(kCold); }, preemptions);
  search([&] { scenario(kHotAtOnce); }, preemptions);
}

}  // namespace bufmap::test::pool_model
