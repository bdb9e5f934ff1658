#include "pool/btree_file.hpp"

#include "harness/random.hpp"

#include <vector>

namespace bufmap::bench::pool::btree {

File::File(Block leaves, std::size_t page_size, Mapping::Kind kind)
    : page_size_(page_size),
      pages_(room_for(leaves) * page_size, kind),
      blocks_(sizeof(std::atomic<Block>)) {
  blocks() = kRoot + 1;
  const auto capacity = static_cast<std::uint32_t>(Node::capacity(page_size));
  Random random(1);
  std::vector<Entry> leaf, row;
  while (row.size() < leaves) {
    leaf.resize(capacity - random.below(capacity / 2));
    for (Entry& entry : leaf) {
      const Key key = 2 * even_keys_++;
      entry = {key, first_value(key)};
    }
    row.push_back(append(0, leaf));
  }
  std::uint64_t level = 1;
  for (; row.size() > capacity; ++level) {
    std::vector<Entry> above;
    for (std::span<const Entry> rest = row; !rest.empty();) {
      const std::size_t count = std::min<std::size_t>(capacity * 3 / 4, rest.size());
      above.push_back(append(level, rest.first(count)));
      rest = rest.subspan(count);
    }
    row = std::move(above);
  }
  Node::at(page(kRoot)).assign(level, row);
}

Entry File::append(std::uint64_t level, std::span<const Entry> entries) const {
  const Block block = blocks()++;
  Node::at(page(block)).assign(level, entries);
  return {entries.front().key, block};
}

}  // namespace bufmap::bench::pool::btree
