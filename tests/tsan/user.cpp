// A user's threads that share plain data through bufmap alone. ThreadSanitizer cannot see into the
// library here, so it must be told of each hand-over, and of no more than those.
#include <bufmap/c/lwlock.h>
#include <bufmap/c/table.h>
#include <bufmap/hazard.hpp>
#include <bufmap/heap.hpp>
#include <bufmap/lwlock.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/procarray.hpp>
#include <bufmap/scalable_lwlock.hpp>
#include <bufmap/slru.hpp>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <thread>

#include "procarray/layout.hpp"
#include "support/files.hpp"

namespace {

using namespace bufmap;

constexpr int kThreads = 3;
constexpr int kRounds = 300;

alignas(kAlignment) std::array<std::byte, 1 << 20> memory;
volatile int plain = 0;

// Each thread calls start() for a function that it then calls once a round. They go in step, by a
// relaxed counter that orders nothing.
template <class Start>
void run(Start start) {
  std::atomic<int> arrivals = 0;
  std::array<std::jthread, kThreads> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      auto act = start();
      for (int round = 0; round < kRounds; ++round) {
        const int ticket = arrivals.fetch_add(1, std::memory_order_relaxed);
        while (arrivals.load(std::memory_order_relaxed) < (round + 1) * kThreads) {
          std::this_thread::sleep_for(std::chrono::microseconds(20));
        }
        act(ticket);
      }
    });
  }
}

void write() { plain = plain + 1; }
void read() {
  if (plain < 0) {
    std::abort();
  }
  std::this_thread::yield();  // While it holds the lock, so that others take their slow paths.
}

template <class Lock>
void use_properly(Lock& lock, int ticket) {
  if (ticket % 20 == 0) {
    lock.lock();
    write();
    lock.downgrade();
  } else if (ticket % 20 == 1 && lock.try_lock_for(std::chrono::milliseconds(1))) {
    write();
    lock.unlock();
    return;
  } else if (ticket % 2 == 0 || !lock.try_lock_shared()) {
    lock.lock_shared();
  }
  read();
  lock.unlock_shared();
}

template <class Lock>
void write_under_shared(Lock& lock, int /*ticket*/) {
  lock.lock_shared();
  write();
  lock.unlock_shared();
}

struct LockInC {
  void lock() { bufmap_lwlock_lock(&word); }
  void unlock() { bufmap_lwlock_unlock(&word); }
  void downgrade() { bufmap_lwlock_downgrade(&word); }
  void lock_shared() { bufmap_lwlock_lock_shared(&word); }
  void unlock_shared() { bufmap_lwlock_unlock_shared(&word); }
  bool try_lock_shared() { return bufmap_lwlock_try_lock_shared(&word); }
  bool try_lock_for(std::chrono::nanoseconds timeout) {
    return bufmap_lwlock_try_lock_for(&word, timeout.count());
  }

  bufmap_lwlock word{};
};

template <class Lock>
void share(void (*use)(Lock&, int)) {
  Lock lock;
  run([&] { return [&](int ticket) { use(lock, ticket); }; });
}

void share_scalable(void (*use)(ScalableLWLock::Client&, int)) {
  const ScalableLWLock lock = *ScalableLWLock::create(memory, {kThreads});
  run([&] { return [use, client = *lock.attach()](int ticket) mutable { use(client, ticket); }; });
}

// The reader that turns the bias on again has waited inside the library, where its acquire is not
// seen. Some number of earlier reads makes the waiting reader that one.
void restore_bias_after_waiting() {
  for (int earlier_reads = 0; earlier_reads < 24; ++earlier_reads) {
    const ScalableLWLock lock = *ScalableLWLock::create(memory, {2});
    ScalableLWLock::Client writer = *lock.attach(), reader = *lock.attach();
    writer.lock();
    for (int i = 0; i < earlier_reads; ++i) {
      writer.unlock();
      writer.lock_shared();
      writer.unlock_shared();
      writer.lock();
    }
    const std::jthread thread([&] {
      reader.lock_shared();
      read();
      reader.unlock_shared();
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    write();
    writer.unlock();
  }
}

void replace_and_read() {
  using Object = HazardDomain::Object;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): within one process, an object is an address.
  static constexpr auto kNumber = [](Object object) { return reinterpret_cast<int*>(object); };
  const auto make = [] { return reinterpret_cast<Object>(new int(1)); };
  const auto reclaim = [](void* /*context*/, Object object) { delete kNumber(object); };
  const HazardDomain domain = *HazardDomain::create(memory, {kThreads});
  std::atomic<Object> current = make();
  run([&] {
    return [&, client = *domain.attach(reclaim, nullptr)](int ticket) mutable {
      if (ticket % kThreads == 0 && client.retire(current.exchange(make())) == Status::ok) {
        client.collect();
      } else if (*kNumber(client.acquire_guard()->protect(current)) != 1) {
        std::abort();
      }
    };
  });
}

// A buffer is filled before its tag is inserted, and read by whoever finds the tag.
void insert_and_find() {
  static std::array<int, std::size_t{kThreads} * kRounds> buffers;
  bufmap_table_create(memory.data(), memory.size(), buffers.size(), kThreads, nullptr);
  run([] {
    bufmap_client* attached = nullptr;
    bufmap_attach(memory.data(), memory.size(), &attached);
    return [client = std::shared_ptr<bufmap_client>(attached, bufmap_detach)](int ticket) {
      const auto block = static_cast<std::uint32_t>(ticket);
      const Tag own{1, 1, 1, 0, block}, earlier{1, 1, 1, 0, block - kThreads - 1};
      buffers[block] = 1;
      bufmap_insert(client.get(), &own, ticket);
      const BufferId found =
          (ticket % 2 == 0 ? bufmap_lookup : bufmap_erase)(client.get(), &earlier);
      if (found < BUFMAP_NONE || (found >= 0 && buffers[static_cast<std::size_t>(found)] != 1)) {
        std::abort();
      }
    };
  });
}

// One thread's freed block becomes another's.
void allocate_and_free() {
  const Heap heap = *Heap::create(memory, {memory.size() / 2});
  run([&] {
    return [&](int ticket) {
      void* block = *heap.allocate(ticket % 2 == 0 ? 64 : 100'000);
      *static_cast<int*>(block) = ticket;
      heap.deallocate(block);
    };
  });
}

// There are more pages than buffers, and a page is soon hot.
void read_and_write_pages() {
  constexpr unsigned kPages = 8;
  const test::TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), 512);
  const BufferPool pool = *BufferPool::create(
      memory, {.buffers = kPages - 2, .max_clients = kThreads, .page_size = 512, .hot_after = 2});
  for (unsigned block = 0; block < kPages; ++block) {
    static_cast<void>(*pool.attach(files)->extend({}));
  }
  run([&] {
    return [client = *pool.attach(files)](int ticket) mutable {
      const Tag tag{0, 0, 0, 0, ticket % 4 == 0 ? static_cast<unsigned>(ticket) / 4 % kPages : 0};
      if (ticket % 7 == 0) {
        client.get_exclusive(tag)->modify()[0] = std::byte{1};
      } else if (const auto view = client.view(tag); view && ticket % 3 == 0) {
        std::byte copy[16];  // This read may race with the write above, and must not be reported.
        if (view->read(0, copy) == Status::ok && copy[0] > std::byte{1}) {
          std::abort();
        }
      } else if (client.get_shared(tag)->data()[0] > std::byte{1}) {
        std::abort();
      }
    };
  });
}

// A page holds a count, and `rows` has what was written before each count was. A view that passes
// its check orders the reader after that. Without `peeks`, the page is read as if it were locked.
void view_in_place(bool peeks) {
  static std::array<int, std::size_t{kThreads} * kRounds + 1> rows{1};
  const test::TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), 512);
  const BufferPool pool =
      *BufferPool::create(memory, {.buffers = 1, .max_clients = kThreads, .page_size = 512});
  static_cast<void>(*pool.attach(files)->extend({}));
  run([&] {
    return [peeks, client = *pool.attach(files)](int ticket) mutable {
      const auto view = client.view({});
      if (!view) {
        return;
      }
      const std::size_t count = peeks ? view->load<std::size_t>(0)
                                      : *reinterpret_cast<const std::size_t*>(view->data().data());
      if (ticket % kThreads != 0) {
        if (view->is_current() && rows[count] != 1) {
          std::abort();
        }
      } else if (auto page = client.upgrade(*view, LockMode::exclusive)) {
        rows[count + 1] = 1;
        ++*reinterpret_cast<std::size_t*>(page->modify().data());
      }
    };
  });
  if (rows[kRounds / 2] != 1) {
    std::abort();
  }
}

// The writer gets the content lock at once, and must then wait for the reader to leave its slot.
void write_behind_a_hot_reader() {
  const test::TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), 512);
  const BufferPool pool = *BufferPool::create(
      memory, {.buffers = 1, .max_clients = 2, .page_size = 512, .hot_after = 1});
  BufferPool::Client reader = *pool.attach(files);
  static_cast<void>(*reader.extend({}));
  static_cast<void>(*reader.get_shared({}));
  BufferPool::Page page = *reader.get_shared({});
  const bool was_hot = pool.stats().hot == 1;
  const std::jthread writer(
      [&] { pool.attach(files)->get_exclusive({})->modify()[0] = std::byte{1}; });
  while (pool.stats().hot != 0) {
    std::this_thread::yield();
  }
  if (!was_hot || page.data()[0] != std::byte{0}) {
    std::abort();
  }
  page.release();
}

// A row is written before its transaction commits, and read by whoever sees that it has.
void commit_and_read() {
  static std::array<int, kFirstXid + std::size_t{kThreads} * kRounds> rows;
  const ProcArray array = *ProcArray::create(memory, {kThreads});
  run([&] {
    return [client = *array.join(), snapshot = Snapshot()](int /*ticket*/) mutable {
      bool right = client.begin() == Status::ok && client.take_snapshot(snapshot) == Status::ok;
      const Xid latest = snapshot.xmax() - 1;
      right = right &&
              (latest < kFirstXid || *client.is_running(snapshot, latest) || rows[latest] == 1);
      rows[*client.assign_xid()] = 1;
      if (client.commit() != Status::ok || !right) {
        std::abort();
      }
    };
  });
}

// The lock is held until two commits have joined one group, so the second never takes it.
void commit_in_a_group() {
  const ProcArray array = *ProcArray::create(memory, {3});
  auto& header = *reinterpret_cast<detail::ProcArrayHeader*>(memory.data());
  std::array clients{*array.join(), *array.join()};
  for (ProcArray::Client& client : clients) {
    if (client.begin() != Status::ok || !client.assign_xid()) {
      std::abort();
    }
  }
  std::array<int, 2> rows{};
  std::array<std::jthread, 2> writers;
  header.lock.lock();
  for (std::size_t i = 0; i < writers.size(); ++i) {
    const std::uint64_t group = header.open_group.load(detail::relaxed);
    writers[i] = std::jthread([&, i] {
      rows[i] = 1;
      static_cast<void>(clients[i].commit());
    });
    while (header.open_group.load(detail::relaxed) == group) {
      std::this_thread::yield();
    }
  }
  header.lock.unlock();
  while (array.oldest_xmin() != array.next_xid()) {
    std::this_thread::yield();
  }
  if (rows != std::array{1, 1}) {
    std::abort();
  }
}

// A row is removed once the horizon has passed the snapshot of its last reader.
void read_and_prune() {
  const ProcArray array = *ProcArray::create(memory, {2});
  ProcArray::Client reader = *array.join(), deleter = *array.join();
  Snapshot snapshot;
  if (reader.begin() != Status::ok || reader.take_snapshot(snapshot) != Status::ok ||
      deleter.begin() != Status::ok || !deleter.assign_xid() || deleter.commit() != Status::ok) {
    std::abort();
  }
  const std::jthread reading([&] {
    read();
    reader.release_snapshots();
  });
  while (array.oldest_xmin() != array.next_xid()) {
    std::this_thread::yield();
  }
  write();
}

// There are more pages than buffers.
void read_and_write_log() {
  const test::TempDirectory directory;
  const Slru log = *Slru::create(memory, {directory.c_str(), 8, 512, true});
  run([&] {
    return [client = *log.attach()](int ticket) mutable {
      const auto number = static_cast<std::uint64_t>(ticket) / 5 % 12;
      if (ticket % 2 == 0) {
        Slru::ExclusivePage page = *client.read_exclusive(number);
        page.data()[0] = std::byte{1};
        page.mark_dirty();
      } else if (client.read_shared(number)->data()[0] > std::byte{1}) {
        std::abort();
      }
    };
  });
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception prints no verdict, and so fails the test.
int main(int count, char** arguments) {
  const std::string_view name = count == 2 ? arguments[1] : "";
  if (name == "CompactLock") {
    share<LWLock>(use_properly);
  } else if (name == "CompactLockInC") {
    share<LockInC>(use_properly);
  } else if (name == "ScalableLock") {
    share_scalable(use_properly);
  } else if (name == "RestoredBias") {
    restore_bias_after_waiting();
  } else if (name == "HazardDomain") {
    replace_and_read();
  } else if (name == "Table") {
    insert_and_find();
  } else if (name == "Heap") {
    allocate_and_free();
  } else if (name == "Pool") {
    read_and_write_pages();
  } else if (name == "HotPage") {
    write_behind_a_hot_reader();
  } else if (name == "Views" || name == "RaceInView") {
    view_in_place(name == "Views");
  } else if (name == "ProcArray") {
    commit_and_read();
  } else if (name == "GroupCommit") {
    commit_in_a_group();
  } else if (name == "Horizon") {
    read_and_prune();
  } else if (name == "Slru") {
    read_and_write_log();
  } else if (name == "RaceWithoutLock") {
    run([] { return [](int /*ticket*/) { write(); }; });
  } else if (name == "RaceUnderCompactLock") {
    share<LockInC>(write_under_shared);
  } else if (name == "RaceUnderScalableLock") {
    share_scalable(write_under_shared);
  } else {
    std::fputs("usage: sanitized_user CASE\n", stderr);
    return 2;
  }
  std::puts("no report");
}
