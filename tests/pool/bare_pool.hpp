// All that the replacement policy sees of a pool: descriptors, and its own area.
#pragma once

#include <deque>
#include <map>
#include <span>
#include <vector>

#include "pool/replacement.hpp"

namespace bufmap::test {

class BarePool {
 public:
  using Replacement = detail::pool::Replacement;
  using Descriptor = detail::pool::Descriptor;
  using Word = detail::pool::Word;

  explicit BarePool(std::size_t buffers, unsigned clients = 1)
      : config{buffers},
        lines_(Replacement::bytes(buffers) / sizeof(Line) + 1),
        descriptors_(buffers),
        records_(clients) {
    replacement = lines_.front().bytes;
    for (detail::pool::ClientRecord& record : records_) {
      clients_.emplace_back(*this, record);
    }
  }

  BufferId active() const { return static_cast<BufferId>(config.buffers); }
  bool has_active(std::size_t count) const { return config.buffers == count; }
  Descriptor& descriptor(BufferId buffer) const {
    return descriptors_[static_cast<std::size_t>(buffer)];
  }
  static std::uint64_t hash(const detail::Key& key) { return detail::hash(key, detail::salt(0)); }

  static const std::byte* page(BufferId) { return nullptr; }
  static void prefetch_victim(BufferId, const detail::Key&, std::uint64_t) {}
  static void prefetch_bucket(std::uint64_t) {}

  Replacement& client(unsigned index = 0) { return clients_[index]; }
  std::span<std::byte> area() const { return {replacement, Replacement::bytes(config.buffers)}; }

  // Returns the buffer, or BUFMAP_NONE if the policy names none.
  BufferId load(std::uint32_t block, unsigned index = 0, bool ahead = false) {
    const detail::Key key{1, 2, block};
    const auto try_evict = [&](BufferId victim, Word seen) {
      const bool had_page = (seen & detail::pool::kValid) != 0;
      const bool taken = descriptor(victim).replace(seen, detail::pool::kClaimed);
      if (taken && had_page) {
        cached.erase(descriptor(victim).key().block);
        ++evictions;
      }
      return taken;
    };
    const BufferId buffer = client(index).choose(*this, hash(key), try_evict, ahead);
    if (buffer != BUFMAP_NONE) {
      descriptor(buffer).set_key(key);
      cached[block] = buffer;
      descriptor(buffer).set_usage(Replacement::admitted(ahead));
      set_state(buffer, detail::pool::kValid);
    }
    return buffer;
  }

  // Returns whether it was a hit.
  bool get(std::uint32_t block, unsigned index = 0) {
    const auto found = cached.find(block);
    if (found == cached.end()) {
      load(block, index);
      return false;
    }
    if (Descriptor& hit = descriptor(found->second); hit.usage() < client(index).most_usage()) {
      hit.set_usage(hit.usage() + 1U);
    }
    return true;
  }

  void set_state(BufferId buffer, Word state) const {
    for (Word seen = descriptor(buffer).state(); !descriptor(buffer).replace(seen, state);) {
    }
  }

  struct {
    std::size_t buffers;
  } config;
  std::byte* replacement = nullptr;
  std::map<std::uint32_t, BufferId> cached;
  unsigned evictions = 0;

 private:
  struct alignas(detail::kLineBytes) Line {
    std::byte bytes[detail::kLineBytes];
  };

  std::vector<Line> lines_;
  mutable std::vector<Descriptor> descriptors_;
  std::vector<detail::pool::ClientRecord> records_;
  std::deque<Replacement> clients_;
};

}  // namespace bufmap::test
