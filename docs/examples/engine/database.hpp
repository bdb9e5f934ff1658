// What the processes share, and the work that needs no tree: hooks, checkpoints and recovery.
//
// Dereferencing a bufmap::Result aborts with the error's message, as this engine wants.
#pragma once

#include <bufmap/pool.hpp>
#include <bufmap/pool_io.hpp>
#include <bufmap/segment.hpp>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "log.hpp"

namespace engine {

using Client = bufmap::BufferPool::Client;
using Page = bufmap::BufferPool::Page;
using View = bufmap::BufferPool::View;

inline void require(bufmap::Status status) {
  require(status == bufmap::Status::ok, bufmap::message(status));
}

// Make one, call recover() once, and then fork. After any process has died, stop the others and
// make a new one: the memory has no name, so nothing of the old pool outlives them.
class Database {
 public:
  Database(const std::filesystem::path& log_directory, const bufmap::Storage& storage,
           std::size_t buffers)
      : config_{.buffers = buffers, .max_clients = 16, .page_size = kPageSize},
        storage_(storage),
        segment_(*bufmap::Segment::anonymous({*bufmap::BufferPool::bytes(config_) + 4096})),
        pool_(*segment_.place<bufmap::BufferPool>("pool", config_)),
        log_(log_directory,
             *reinterpret_cast<Log::State*>(segment_.region("log", sizeof(Log::State))->data())) {}

  Log& log() { return log_; }
  const bufmap::BufferPool& pool() const { return pool_; }

  // Any client may have to write or read any page, so each gets the same hooks.
  Client attach() {
    bufmap::PoolHooks hooks{};
    hooks.context = &log_;
    hooks.flush_log = [](void* log, Position position) -> int {
      static_cast<Log*>(log)->flush(position);
      return BUFMAP_OK;
    };
    hooks.checksum = [](void*, const bufmap::Tag* tag, void* copy) {
      const std::uint64_t sum = checksum_of(Node::at(copy), tag->block);
      std::memcpy(copy, &sum, sizeof sum);
    };
    hooks.verify = [](void*, const bufmap::Tag* tag, const void* page) -> int {
      const Node node = Node::at(page), never_written;
      const bool sound = node.checksum == checksum_of(node, tag->block) ||
                         std::memcmp(&node, &never_written, sizeof node) == 0;
      return sound ? BUFMAP_OK : BUFMAP_E_BAD_PAGE;
    };
    Client client = *pool_.attach(storage_);
    require(client.set_hooks(hooks));
    return client;
  }

  // One process at a time takes checkpoints. It calls `pause` between the steps.
  template <class Pause>
  void checkpoint(Client& client, Pause pause) {
    // Each change that was logged before `start` has already dirtied its pages, so they are in the
    // set that is fixed next, or have been written.
    const Position start = log_.end();
    auto checkpoint = *client.begin_checkpoint();
    while (*checkpoint.step(kPagesInAStep) != 0) {
      pause();
    }
    log_.discard_before(start);
  }

  // If it dies, the next recovery does the same work again.
  void recover() {
    Client client = attach();
    const auto ensure_exists = [&](Block block) {
      while (*client.size(tag_of(block)) <= block) {  // The crash may have undone an extension.
        require(client.extend(tag_of(block)).status());
      }
    };
    ensure_exists(kRoot);
    log_.replay([&](const Record& record) {
      for (std::uint32_t i = 0; i < record.count; ++i) {
        ensure_exists(record.blocks[i]);
        Page page = *client.get_zeroed(tag_of(record.blocks[i]));  // What is on disk may be torn.
        std::memcpy(page.modify().data(), &record.nodes[i], kPageSize);
      }
    });
    checkpoint(client, [] {});
  }

 private:
  static constexpr std::size_t kPagesInAStep = 16;

  bufmap::BufferPool::Config config_;
  bufmap::Storage storage_;
  bufmap::Segment segment_;
  bufmap::BufferPool pool_;
  Log log_;
};

}  // namespace engine
