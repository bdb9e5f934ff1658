// A page cache in the manner of vmcache (Leis and others, SIGMOD 2023). It needs no table: a page's
// number gives its address in one large mapping, and its word of state in an array. The kernel's
// page table says which pages have memory, so an eviction is a system call and a miss a page fault.
//
// A page is absent or resident, and is locked by one writer or by readers. Its version advances
// when it is changed or evicted. If the pages outnumber the buffers, each resident page is in one
// slot of a clock, which only the holder of that page's lock changes. Waits spin and yield.
#pragma once

#include "pool/cache.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <thread>

namespace bufmap::bench::pool {

class VirtualArray {
 public:
  template <class Storage>
  class Client;

  // Memory is given back in the system's small pages, so an array that evicts must lie in those.
  explicit VirtualArray(const Shape& shape)
      : buffers_(shape.pages > shape.buffers ? shape.buffers : 0),
        stride_(evicts() ? std::max(shape.page_size, static_cast<std::uint32_t>(getpagesize()))
                         : shape.page_size),
        advice_(shape.memory == Mapping::Kind::shared ? MADV_REMOVE : MADV_DONTNEED),
        pages_(shape.pages * stride_, evicts() && shape.memory == Mapping::Kind::huge_pages
                                          ? Mapping::Kind::small_pages
                                          : shape.memory),
        states_(shape.pages * sizeof(State), shape.memory),
        clock_((std::size_t{buffers_} + 1) * sizeof(State), shape.memory) {}

  Memory memory() const { return pages_.span(); }

 private:
  using Word = std::uint64_t;
  using State = std::atomic<Word>;

  static constexpr Word kReaders = 0xFFFF;
  static constexpr Word kResident = 1 << 16;
  static constexpr Word kMarked = 1 << 17;  // The clock has passed it since its last use.
  static constexpr Word kDirty = 1 << 18;
  static constexpr Word kLocked = 1 << 19;
  static constexpr Word kVersion = 1 << 20;

  bool evicts() const { return buffers_ != 0; }
  // Zero, or a page's number plus one.
  State& slot(Word position) const {
    return static_cast<State*>(clock_.data())[position % buffers_];
  }
  State& hand() const { return static_cast<State*>(clock_.data())[buffers_]; }

  std::uint32_t buffers_;
  std::size_t stride_;
  int advice_;
  Mapping pages_, states_, clock_;
};

// `Storage` has load(page, std::byte*) and store(page, const std::byte*).
template <class Storage>
class VirtualArray::Client {
 public:
  // One version of a page, for optimistic reads.
  class View {
   public:
    template <class T>
    T load(std::size_t offset) const {
      return __atomic_load_n(reinterpret_cast<const T*>(data_ + offset), __ATOMIC_RELAXED);
    }
    bool is_current() const {
      std::atomic_thread_fence(std::memory_order_acquire);  // Pairs with the fence in try_lock().
      return matches(state_->load(std::memory_order_relaxed));
    }

   private:
    friend Client;

    View(State& state, std::byte* data, Word seen) : state_(&state), data_(data), seen_(seen) {}
    bool matches(Word word) const { return (word ^ seen_) < kLocked; }

    State* state_;
    std::byte* data_;
    Word seen_;
  };

  // The exclusive lock of a page, which it leaves dirty. It may be empty.
  class Locked {
   public:
    Locked() = default;
    Locked(State& state, std::byte* data) : state_(&state), data_(data) {}
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    ~Locked() {
      if (state_ != nullptr) {
        advance(*state_, kResident | kDirty);
      }
    }

    explicit operator bool() const { return state_ != nullptr; }
    std::byte* data() const { return data_; }

   private:
    State* state_ = nullptr;
    std::byte* data_ = nullptr;
  };

  Client(const VirtualArray& array, Storage& storage)
      : array_(array),
        storage_(storage),
        pages_(array.pages_.span().data()),
        stride_(array.stride_),
        states_(static_cast<State*>(array.states_.data())) {}

  // Returns read(data), which it calls under the page's shared lock.
  template <class Read>
  auto with_shared(std::uint32_t page, Read read) {
    __builtin_prefetch(address(page));
    for (Word seen = await(page, kLocked); !states_[page].compare_exchange_weak(
             seen, (seen & ~kMarked) + 1, std::memory_order_acquire);) {
      seen = await(page, kLocked);
    }
    const auto result = read(address(page));
    states_[page].fetch_sub(1, std::memory_order_release);
    return result;
  }

  Locked lock(std::uint32_t page) {
    __builtin_prefetch(address(page));
    while (!try_lock(states_[page], await(page, kLocked | kReaders))) {
    }
    return {states_[page], address(page)};
  }

  // The result is empty if the page has changed since the view was taken.
  static Locked lock(const View& view) {
    for (Word seen = 0; view.matches(seen = view.state_->load(std::memory_order_relaxed));) {
      if ((seen & kReaders) == 0 && try_lock(*view.state_, seen)) {
        return {*view.state_, view.data_};
      }
      std::this_thread::yield();
    }
    return {};
  }

  // For a page that nobody has used, and that need not be read.
  Locked lock_new(std::uint32_t page) {
    states_[page].store(kLocked, std::memory_order_relaxed);
    take_slot(page);
    return {states_[page], address(page)};
  }

  View view(std::uint32_t page) {
    const Word seen = await(page, kLocked);
    if ((seen & kMarked) != 0) [[unlikely]] {
      states_[page].fetch_and(~kMarked, std::memory_order_relaxed);
    }
    return {states_[page], address(page), seen};
  }

 private:
  static constexpr Word kSlotsAtATime = 64;  // Keeps the hand's line cool.

  std::byte* address(std::uint32_t page) const { return pages_ + page * stride_; }

  static bool try_lock(State& state, Word seen) {
    // Acquires the release of the last holder, in advance() or with_shared().
    const bool locked =
        state.compare_exchange_strong(seen, seen | kLocked, std::memory_order_acquire);
    std::atomic_thread_fence(
        std::memory_order_release);  // A view that sees a change sees the lock.
    return locked;
  }

  // Unlocks, with the next version.
  static void advance(State& state, Word flags) {
    const Word version = state.load(std::memory_order_relaxed) / kVersion + 1;
    state.store(version * kVersion | flags, std::memory_order_release);
  }

  // The page's word, once it is resident and has none of `blockers`. Acquires advance()'s release.
  Word await(std::uint32_t page, Word blockers) {
    for (;;) {
      const Word seen = states_[page].load(std::memory_order_acquire);
      if ((seen & (kResident | blockers)) == kResident) [[likely]] {
        return seen;
      }
      load_or_yield(page, seen);
    }
  }

  [[gnu::noinline]] void load_or_yield(std::uint32_t page, Word seen) {
    if ((seen & (kResident | kLocked)) != 0 || !try_lock(states_[page], seen)) {
      return std::this_thread::yield();
    }
    take_slot(page);
    storage_.load(page, address(page));
    advance(states_[page], kResident);
  }

  void take_slot(std::uint32_t page) {
    while (array_.evicts()) {
      if (position_ % kSlotsAtATime == 0) {
        position_ = array_.hand().fetch_add(kSlotsAtATime, std::memory_order_relaxed);
      }
      State& slot = array_.slot(position_++);
      Word held = slot.load();
      if (held == 0 ? slot.compare_exchange_strong(held, page + 1) : replace(slot, held, page)) {
        return;
      }
    }
  }

  // Gives the slot's page its second chance, or else evicts it.
  bool replace(State& slot, Word held, std::uint32_t page) {
    const auto victim = static_cast<std::uint32_t>(held - 1);
    State& state = states_[victim];
    Word seen = state.load();
    if ((seen & (kResident | kLocked | kReaders)) != kResident) {
      return false;
    }
    if ((seen & kMarked) == 0) {
      state.compare_exchange_strong(seen, seen | kMarked);
      return false;
    }
    // The page may have left this slot before its word was read. Later, its version would change.
    if (slot.load() != held || !try_lock(state, seen)) {
      return false;
    }
    if ((seen & kDirty) != 0) {
      storage_.store(victim, address(victim));
    }
    const int error = madvise(address(victim), stride_, array_.advice_) == 0 ? 0 : errno;
    slot.store(page + 1);
    advance(state, 0);
    if (error != 0) {
      advance(states_[page], 0);  // Or others would wait for this load for ever.
      throw std::system_error(error, std::generic_category(), "evicting from the array");
    }
    return true;
  }

  const VirtualArray& array_;
  Storage& storage_;
  std::byte* pages_;
  std::size_t stride_;
  State* states_;
  Word position_ = 0;
};

}  // namespace bufmap::bench::pool
