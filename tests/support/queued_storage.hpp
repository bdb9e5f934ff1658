// Gives any storage a queue that needs no thread, and so behaves the same in every run.
#pragma once

#include <bufmap/storage.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/fake_storage.hpp"

namespace bufmap::test {

class QueuedStorage : public FakeStorage {
 public:
  // When a queued read copies its pages. An early one can go stale, and a late one can overwrite a
  // buffer that was reused too soon.
  enum class Copy { at_start, at_finish };

  explicit QueuedStorage(const Storage& inner) : FakeStorage(inner) {}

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
    for (const Transfer& job : std::exchange(writes_, {})) {
      static_cast<void>(transfer(job));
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

  Status transfer(const Transfer& job) const {
    Status status = job.is_write ? Status::ok : read_pages(job.first, job.pages);
    Tag tag = job.first;
    for (std::size_t i = 0; job.is_write && i < job.pages.size() && status == Status::ok;
         ++i, ++tag.block) {
      status = write(tag, {static_cast<const std::byte*>(job.pages[i]), page_size()});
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
  static int start(void* queue, Transfer job) {
    auto& [self, reads] = *static_cast<Queue*>(queue);
    if (self.starting == Status::ok) {
      job.status = self.copy == Copy::at_start ? self.transfer(job) : Status::ok;
      reads.push_back(job);
      if (self.records) {
        self.lengths.push_back(static_cast<std::uint32_t>(job.pages.size()));
        self.targets.insert(self.targets.end(), job.pages.begin(), job.pages.end());
        self.most_in_flight = std::max(self.most_in_flight, reads.size());
        if (job.is_write) {
          self.writes_.push_back(job);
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
    const Transfer job = *chosen;
    reads.erase(chosen);
    *ticket = job.ticket;
    for (void* const page : self.records ? job.pages : std::span<void* const>()) {
      std::erase(self.targets, page);
    }
    if (self.records) {
      std::erase_if(self.writes_,
                    [&](const Transfer& write) { return write.pages.data() == job.pages.data(); });
    }
    return static_cast<int>(self.copy == Copy::at_start ? job.status : self.transfer(job));
  }
  std::vector<Transfer> writes_;  // Those in flight, in any queue.
};

}  // namespace bufmap::test
