// Far more clients than cores, for as long as one cares to wait. Every answer is checked.
#include <bufmap/hazard.hpp>
#include <bufmap/heap.hpp>
#include <bufmap/lwlock.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/procarray.hpp>
#include <bufmap/scalable_lwlock.hpp>
#include <bufmap/slru.hpp>
#include <bufmap/table.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <vector>

#include "procarray/layout.hpp"
#include "soak/crowd.hpp"
#include "support/files.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

// A dead client's slot can be in the middle of another's recovery for a moment.
template <class Attach>
auto attach_patiently(Attach attach) {
  for (;; std::this_thread::yield()) {
    if (auto client = attach();
        client.status() != Status::too_many_clients && client.status() != Status::busy) {
      return *std::move(client);
    }
  }
}

// Each client has tags of its own, whose every answer it knows. All of them fight over the
// contested tags, whose ids tell which tag they belong to. The lasting ones never change.
TEST(Soak, Table) {
  constexpr unsigned kOwn = 4, kContested = 16, kLasting = 64;
  constexpr unsigned kCapacity = kCrowd * kOwn + kContested + kLasting;
  const auto tag = [](unsigned key) { return Tag{1, 1, key / 8, 0, key % 8}; };
  const auto key_of = [](BufferId id) { return static_cast<unsigned>(id) % kCapacity; };
  Placed<Table> table({.capacity = kCapacity, .max_clients = kCrowd});
  for (unsigned key = 0; key < kLasting; ++key) {
    ASSERT_TRUE(table->attach()->insert(tag(key), static_cast<BufferId>(key)).ok());
  }

  run_crowd(Deaths::lock_free, [&](Shift& shift) {
    Table::Client client = attach_patiently([&] { return table->attach(); });
    const auto new_id = [&](unsigned key) {
      return static_cast<BufferId>(key + kCapacity * shift.below(1000));
    };
    const unsigned first_own = kLasting + kContested + shift.name() * kOwn;
    std::array<std::optional<BufferId>, kOwn> own;
    for (unsigned i = 0; i < kOwn; ++i) {
      own[i] = client.lookup(tag(first_own + i));
    }
    while (shift.goes_on()) {
      const unsigned lasting = shift.below(kLasting);
      EXPECT_EQ(client.lookup(tag(lasting)), static_cast<BufferId>(lasting));

      const unsigned contested = kLasting + shift.below(kContested);
      const auto seen = shift.below(2) == 0 ? *client.insert(tag(contested), new_id(contested))
                                            : client.erase(tag(contested));
      EXPECT_TRUE(!seen || key_of(*seen) == contested);

      const unsigned i = shift.below(kOwn);
      EXPECT_EQ(client.erase(tag(first_own + i)), own[i]);
      own[i] = new_id(first_own + i);
      EXPECT_EQ(*client.insert(tag(first_own + i), *own[i]), std::nullopt);
    }
  });

  table->recover();
  const char* problem = nullptr;
  EXPECT_EQ(table->check(&problem), Status::ok) << problem;
  EXPECT_EQ(table->stats().retired, 0U);
  Table::Client client = *table->attach();
  for (unsigned key = 0; key <= kCapacity; ++key) {
    EXPECT_EQ(client.insert(tag(key), 0).ok(), key < kCapacity) << key;
  }
}

// Clients replace blocks of a heap that others are reading. Every word of a block holds its length,
// until it is reclaimed.
TEST(Soak, HazardDomainOverAHeap) {
  using Word = std::uint64_t;
  Placed<Heap> heap({.capacity = std::size_t{64} << 20});
  Placed<HazardDomain> domain({.max_clients = kCrowd});
  const Shared<std::array<std::atomic<HazardDomain::Object>, 8>> cells;
  const HazardDomain::Reclaimer reclaim = [](void* context, HazardDomain::Object object) {
    const Heap& from = *static_cast<Heap*>(context);
    Word* words = static_cast<Word*>(from.address_of(object));
    std::fill_n(words, words[0], 0);
    from.deallocate(words);
  };

  run_crowd(Deaths::lock_free, [&](Shift& shift) {
    auto client = attach_patiently([&] { return domain->attach(reclaim, &*heap); });
    HazardDomain::Guard guard = *client.acquire_guard();
    while (shift.goes_on()) {
      auto& cell = (*cells)[shift.below(static_cast<unsigned>(cells->size()))];
      const auto* read = static_cast<const Word*>(heap->address_of(guard.protect(cell)));
      const Word read_length = read != nullptr ? read[0] : 0;

      const Word length = 1 + shift.below(100);
      auto* written = static_cast<Word*>(*heap->allocate(length * sizeof(Word)));
      std::fill_n(written, length, length);
      if (const auto old = cell.exchange(heap->offset_of(written)); old != 0) {
        EXPECT_EQ(client.retire(old), Status::ok);
      }
      EXPECT_TRUE(read == nullptr || read_length != 0);
      EXPECT_EQ(std::count(read, read + read_length, read_length), read_length);
    }
  });

  domain->attach(reclaim, &*heap)->collect();
  EXPECT_TRUE(domain->recover(reclaim, &*heap).ok());
  EXPECT_EQ(domain->retired(), 0U);
  EXPECT_EQ(heap->check(), Status::ok);
}

// Writers keep two plain words equal, and count their own writes apart.
struct Account {
  std::uint64_t left, right;
  std::atomic<std::uint64_t> writes;

  template <class Lock>
  void use(Lock& lock, Shift& shift) {
    const std::chrono::microseconds patience(shift.below(2) * shift.below(2000));
    const bool timed = shift.below(4) == 0;
    if (shift.only_reads() || shift.below(4) != 0) {
      const auto held = timed ? std::shared_lock(lock, patience) : std::shared_lock(lock);
      EXPECT_TRUE(!held || left == right);
    } else if (const auto held =
                   timed ? std::unique_lock(lock, patience) : std::unique_lock(lock)) {
      ++left;
      ++writes;
      shift.may_stall();
      right = left;
    }
  }
};

TEST(Soak, CompactLock) {
  const Shared<LWLock> lock;
  const Shared<Account> account;
  run_crowd(Deaths::none, [&](Shift& shift) {
    while (shift.goes_on()) {
      account->use(*lock, shift);
    }
  });
  EXPECT_EQ(account->left, account->writes);
  EXPECT_EQ(account->right, account->writes);
}

TEST(Soak, ScalableLock) {
  Placed<ScalableLWLock> lock({.max_clients = kCrowd});
  const Shared<Account> account;
  run_crowd(Deaths::of_readers, [&](Shift& shift) {
    ScalableLWLock::Client client = attach_patiently([&] { return lock->attach(); });
    while (shift.goes_on()) {
      account->use(client, shift);
    }
  });
  EXPECT_EQ(account->left, account->writes);
  EXPECT_EQ(account->right, account->writes);
  lock->recover();
  EXPECT_TRUE(lock->attach()->try_lock());
}

// No horizon passes a running xid or a snapshot. Clients die in the middle of a transaction.
TEST(Soak, ProcArray) {
  Placed<ProcArray> array({.max_clients = kCrowd});
  LWLock& lock = reinterpret_cast<detail::ProcArrayHeader*>(array.memory().data())->lock;
  run_crowd(Deaths::at_rest, [&](Shift& shift) {
    ProcArray::Client client = attach_patiently([&] { return array->join(); });
    Snapshot snapshot;
    while (shift.goes_on()) {
      ASSERT_EQ(client.begin(), Status::ok);
      const Xid xid = shift.only_reads() ? array->next_xid() : *client.assign_xid();
      ASSERT_EQ(client.take_snapshot(snapshot), Status::ok);
      shift.may_die_at_rest();
      EXPECT_LE(shift.below(16) == 0 ? array->oldest_xmin() : array->cached_oldest_xmin(),
                shift.only_reads() ? snapshot.xmin() : std::min(xid, snapshot.xmin()));
      ASSERT_EQ(client.commit(), Status::ok);
      if (shift.name() == 0) {
        const std::unique_lock held(lock);
        shift.may_stall();
      }
    }
  });
  array->recover();
  EXPECT_EQ(array->oldest_xmin(), array->next_xid());
}

// Each page counts its own writes, at both of its ends. Readers miss, and write dirty victims.
TEST(Soak, Slru) {
  constexpr unsigned kPageBytes = 512, kPages = 24;
  using Counts = std::array<std::uint64_t, kPageBytes / sizeof(std::uint64_t)>;
  const TempDirectory directory;
  Placed<Slru> slru({directory.c_str(), 16, kPageBytes, /*scratch=*/true});
  const Shared<std::array<std::atomic<std::uint64_t>, kPages>> writes;
  const auto expect_current = [&](std::span<const std::byte> page, unsigned number) {
    Counts counts;
    std::memcpy(counts.data(), page.data(), kPageBytes);
    EXPECT_EQ(counts.front(), (*writes)[number]);
    EXPECT_EQ(counts.back(), (*writes)[number]);
  };
  Slru::Client owner = *slru->attach();

  run_crowd(Deaths::of_readers, [&](Shift& shift) {
    Slru::Client client = *slru->attach();
    while (shift.goes_on()) {
      const unsigned number = shift.below(shift.below(16) != 0 ? 2 : kPages);
      if (shift.only_reads() || shift.below(4) != 0) {
        const Slru::SharedPage page = *client.read_shared(number);
        if (shift.below(4) == 0) {
          std::this_thread::yield();  // So that the readers outnumber a bank's slots.
        }
        expect_current(page.data(), number);
        continue;
      }
      Slru::ExclusivePage page = *client.read_exclusive(number);
      expect_current(page.data(), number);
      shift.may_stall();
      Counts counts;
      counts.fill(++(*writes)[number]);
      std::memcpy(page.data().data(), counts.data(), kPageBytes);
      page.mark_dirty();
    }
  });
  EXPECT_EQ(owner.recover(), Status::ok);
  for (unsigned number = 0; number < kPages; ++number) {
    expect_current(owner.read_exclusive(number)->data(), number);
  }
}

// Each page counts its own writes, at both of its ends, through any number of evictions.
TEST(Soak, Pool) {
  constexpr unsigned kPageBytes = 512, kPages = 8 * kCrowd, kHotPages = 4;
  using Counts = std::array<std::uint64_t, kPageBytes / sizeof(std::uint64_t)>;
  const TempDirectory directory;
  const FileStorage files = *FileStorage::open(directory.c_str(), kPageBytes);
  Placed<BufferPool> pool(
      {.buffers = std::size_t{2} * kCrowd, .max_clients = kCrowd + 1, .page_size = kPageBytes});
  const Shared<std::array<std::atomic<std::uint64_t>, kPages>> writes;
  const auto tag = [](unsigned block) { return Tag{1, 1, 1, 0, block}; };
  const auto expect_current = [&](const BufferPool::Page& page, unsigned block) {
    Counts counts;
    std::memcpy(counts.data(), page.data().data(), kPageBytes);
    EXPECT_EQ(page.tag(), tag(block));
    EXPECT_EQ(counts.front(), (*writes)[block]);
    EXPECT_EQ(counts.back(), (*writes)[block]);
  };
  BufferPool::Client owner = *pool->attach(files);
  for (unsigned block = 0; block < kPages; ++block) {
    ASSERT_TRUE(owner.extend(tag(0)).ok());
  }

  run_crowd(Deaths::of_readers, [&](Shift& shift) {
    BufferPool::Client client = attach_patiently([&] { return pool->attach(files); });
    while (shift.goes_on()) {
      // More pins than a client has slots, of pages with more holders than seats.
      std::vector<BufferPool::Page> pinned(shift.below(16) == 0 ? 24 : 0);
      ASSERT_EQ(client.get_range(tag(0), pinned), Status::ok);
      const unsigned block = shift.below(shift.below(2) == 0 ? kHotPages : kPages);
      if (shift.only_reads() || shift.below(4) != 0) {
        expect_current(*client.get_shared(tag(block)), block);
        continue;
      }
      BufferPool::Page page = *client.get_exclusive(tag(block));
      expect_current(page, block);
      shift.may_stall();
      Counts counts;
      counts.fill(++(*writes)[block]);
      std::memcpy(page.modify().data(), counts.data(), kPageBytes);
    }
  });
  EXPECT_EQ(pool->recover().status(), Status::ok);
  EXPECT_EQ(pool->stats().pins, 0U);
  EXPECT_EQ(owner.flush(), Status::ok);
  for (unsigned block = 0; block < kPages; ++block) {
    expect_current(*owner.get_shared(tag(block)), block);
  }
}

}  // namespace
}  // namespace bufmap::test
