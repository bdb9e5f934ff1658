// Gives any storage a queue that needs no thread, and so behaves the same in every run.
#pragma once

#include <bufmap/storage.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace bufmap::test {

class QueuedStorage {
 public:
  // When a queued read copies its pages. An early one can go stale, and a late one can overwrite a
  // buffer that was reused too soon.
  enum class Copy { at_start, at_finish };

  explicit QueuedStorage(const Storage& inner) : inner_(inner) {}

  std::size_t page_size() const { return inner_.page_size; }
  Status read(const Tag& tag, std::span<std::byte> page) const {
    return Status{inner_.read(inner_.context, &tag, page.data())};
  }
  Status write(const Tag& tag, std::span<const std::byte> page) const {
    return Status{inner_.write(inner_.context, &tag, page.data())};
  }
  Result<std::uint32_t> size(const Tag& fork) const {
    std::uint32_t blocks = 0;
    const Status status{inner_.size(inner_.context, &fork, &blocks)};
    return status == Status::ok ? Result<std::uint32_t>(blocks) : status;
  }
  Status drop(const Range& range) const {
    return Status{inner_.drop(inner_.context, &range.fields())};
  }
  Status sync() const { return Status{inner_.sync(inner_.context)}; }
  Status read_pages(Tag first, std::span<void* const> pages) const {
    Status status = Status::ok;
    for (std::size_t i = 0; i < pages.size() && status == Status::ok; ++i, ++first.block) {
      status = read(first, {static_cast<std::byte*>(pages[i]), page_size()});
    }
    return status;
  }

  Storage storage() {
    static constexpr StorageExtensions kExtensions = [] {
      StorageExtensions all = detail::kExtensionsFor<QueuedStorage>;
      all.open_queue = open_queue;
      all.start_read = start_read;
      all.finish_read = finish_read;
      all.close_queue = [](void* queue) { delete static_cast<Queue*>(queue); };
      all.has_queue = [](void* context, std::uint64_t /*process*/) {
        return static_cast<QueuedStorage*>(context)->dead_queues_linger ? 1 : 0;
      };
      return all;
    }();
    static constexpr StorageExtensions kWithWrites = [] {
      StorageExtensions all = kExtensions;
      all.start_write = start_write;
      return all;
    }();
    Storage storage = make_storage(*this);
    static_cast<void>(set_extensions(storage, queues_writes ? &kWithWrites : &kExtensions));
    return storage;
  }

  // Carries out the writes that killed clients left in flight, and counts them. It needs `records`.
  unsigned end_abandoned_writes() {
    const auto count = static_cast<unsigned>(writes_.size());
    for (const Transfer& write : std::exchange(writes_, {})) {
      static_cast<void>(transfer(write));
    }
    return count;
  }

  bool queues_writes = false;  // Set it before storage(). All that follows holds for them too.
  Copy copy = Copy::at_finish;
  bool ends_unasked = false;  // Otherwise a read ends only when the pool waits.
  bool newest_first = false;
  bool dead_queues_linger = true;
  Status opening = Status::ok, starting = Status::ok;

  // These are kept only on request, for tests with one thread.
  bool records = false;
  std::vector<std::uint32_t> lengths;  // Of the reads that were started.
  std::vector<void*> targets;          // The pages that reads in flight will fill.
  std::size_t most_in_flight = 0, waits = 0;

 private:
  struct Transfer {
    std::uint32_t ticket;
    Tag first;
    std::span<void* const> pages;
    bool is_write;
    Status status = Status::ok;
  };
  struct Queue {
    QueuedStorage& self;
    std::vector<Transfer> reads;
  };

  static int open_queue(void* context, std::uint32_t /*depth*/, void** queue) {
    auto& self = *static_cast<QueuedStorage*>(context);
    *queue = self.opening == Status::ok ? new Queue{self, {}} : nullptr;
    return static_cast<int>(self.opening);
  }

  Status transfer(const Transfer& read) const {
    Status status = read.is_write ? Status::ok : read_pages(read.first, read.pages);
    Tag tag = read.first;
    for (std::size_t i = 0; read.is_write && i < read.pages.size() && status == Status::ok;
         ++i, ++tag.block) {
      status = write(tag, {static_cast<const std::byte*>(read.pages[i]), page_size()});
    }
    return status;
  }

  static int start_read(void* queue, std::uint32_t ticket, const Tag* first, void* const* pages,
                        std::uint32_t count) {
    return start(queue, {ticket, *first, {pages, count}, false});
  }
  static int start_write(void* queue, std::uint32_t ticket, const Tag* first,
                         const void* const* pages, std::uint32_t count) {
    return start(queue, {ticket, *first, {const_cast<void* const*>(pages), count}, true});
  }
  static int start(void* queue, Transfer read) {
    auto& [self, reads] = *static_cast<Queue*>(queue);
    if (self.starting == Status::ok) {
      read.status = self.copy == Copy::at_start ? self.transfer(read) : Status::ok;
      reads.push_back(read);
      if (self.records) {
        self.lengths.push_back(static_cast<std::uint32_t>(read.pages.size()));
        self.targets.insert(self.targets.end(), read.pages.begin(), read.pages.end());
        self.most_in_flight = std::max(self.most_in_flight, reads.size());
        if (read.is_write) {
          self.writes_.push_back(read);
        }
      }
    }
    return static_cast<int>(self.starting);
  }

  static int finish_read(void* queue, int wait, std::uint32_t* ticket) {
    auto& [self, reads] = *static_cast<Queue*>(queue);
    if (wait == 0 && !self.ends_unasked) {
      return BUFMAP_NONE;
    }
    if (self.records && wait != 0) {
      ++self.waits;
    }
    const auto chosen = self.newest_first ? reads.end() - 1 : reads.begin();
    const Transfer read = *chosen;
    reads.erase(chosen);
    *ticket = read.ticket;
    for (void* const page : self.records ? read.pages : std::span<void* const>()) {
      std::erase(self.targets, page);
    }
    if (self.records) {
      std::erase_if(self.writes_,
                    [&](const Transfer& write) { return write.pages.data() == read.pages.data(); });
    }
    return static_cast<int>(self.copy == Copy::at_start ? read.status : self.transfer(read));
  }

  Storage inner_;
  std::vector<Transfer> writes_;  // Those in flight, in any queue.
};

}  // namespace bufmap::test
