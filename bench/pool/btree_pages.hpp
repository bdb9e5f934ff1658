// The `Pages` of btree.hpp on each contender. `Pages::Cache` is what its clients share.
#pragma once

#include "pool/btree_file.hpp"
#include "pool/virtual_array.hpp"

#include <bufmap/pool.hpp>

#include <cstring>

namespace bufmap::bench::pool::btree {

// One client's storage, for either contender.
struct Transfers {
  void load(Block block, std::byte* page) {
    std::memcpy(page, file.page(block), page_size());
    ++misses;
  }
  void store(Block block, const std::byte* page) const {
    std::memcpy(file.page(block), page, page_size());
  }

  std::size_t page_size() const { return file.page_size(); }
  Status read(const Tag& tag, std::span<std::byte> page) {
    load(tag.block, page.data());
    return Status::ok;
  }
  Status write(const Tag& tag, std::span<const std::byte> page) const {
    store(tag.block, page.data());
    return Status::ok;
  }
  Result<std::uint32_t> size(const Tag& /*fork*/) const { return file.blocks().load(); }
  Status grow_fork(const Tag& /*first*/, std::uint32_t count) const {
    file.blocks() += count;
    return Status::ok;
  }
  static Status drop(const Range& /*range*/) { return Status::permission; }
  static Status sync() { return Status::ok; }

  const File& file;
  std::uint64_t misses = 0;
};

// bufmap, through its C++ API.
class BufmapPages {
 public:
  struct Cache {
    explicit Cache(const Shape& shape)
        : config{shape.buffers, shape.max_clients, shape.page_size},
          memory(require(BufferPool::bytes(config), "sizing the pool"), shape.memory),
          pool(require(BufferPool::create(memory.span(), config), "creating the pool")) {}

    BufferPool::Config config;
    Mapping memory;
    BufferPool pool;
  };
  using View = BufferPool::View;
  using Locked = BufferPool::Page;

  BufmapPages(const Cache& cache, Transfers& transfers)
      : client_(require(cache.pool.attach(make_storage(transfers)), "attaching")) {}

  View view(Block block) {
    const Result<View> view = client_.view(tag_of(block));
    return view ? *view : load_and_view(block);
  }
  Locked lock(const View& view) {
    Result<Locked> page = client_.upgrade(view, LockMode::exclusive);
    return page.status() == Status::page_changed ? Locked()
                                                 : require(std::move(page), "locking a node");
  }
  Locked extend(Block& block) {
    Locked page = require(client_.extend(tag_of(kRoot)), "extending the tree");
    block = page.tag().block;
    return page;
  }
  static std::byte* modify(Locked& page) { return page.modify().data(); }

 private:
  static Tag tag_of(Block block) { return {1663, 5, 16384, 0, block}; }

  // The get reads the page, or waits for its writer.
  [[gnu::noinline]] View load_and_view(Block block) {
    for (;;) {
      const Locked page = require(client_.get_shared(tag_of(block)), "getting a node");
      if (const Result<View> view = client_.view(tag_of(block))) {
        return *view;
      }
    }
  }

  BufferPool::Client client_;
};

class ArrayPages : public VirtualArray::Client<Transfers> {
 public:
  using Cache = VirtualArray;

  ArrayPages(const Cache& cache, Transfers& transfers)
      : Client(cache, transfers), file_(transfers.file) {}

  Locked extend(Block& block) { return lock_new(block = file_.blocks()++); }
  static std::byte* modify(Locked& page) { return page.data(); }

 private:
  const File& file_;
};

// One client of a tree, and the steps that the loads take. Each says whether its result was right.
template <class Pages>
class User {
 public:
  User(const typename Pages::Cache& cache, const File& file)
      : transfers_{file}, pages_(cache, transfers_), tree_(pages_, file.page_size()) {}
  User(const User&) = delete;
  User& operator=(const User&) = delete;

  Tree<Pages>& tree() { return tree_; }
  std::uint64_t misses() const { return transfers_.misses; }
  std::uint64_t new_keys() const { return new_keys_; }

  bool look_up(Key key) {
    const std::optional<Value> value = tree_.find(key);
    return value && belongs_to(*value, key);
  }

  // Adds one to the key's value. Only an odd key may be absent, and it is then inserted.
  bool change(Key key) {
    bool right = false;
    tree_.put(key, [&](std::optional<Value> old) {
      right = old ? belongs_to(*old, key) : key % 2 != 0;
      new_keys_ += old ? 0U : 1U;
      return old.value_or(first_value(key)) + 1;
    });
    return right;
  }

 private:
  Transfers transfers_;
  Pages pages_;
  Tree<Pages> tree_;
  std::uint64_t new_keys_ = 0;
};

}  // namespace bufmap::bench::pool::btree
