// Lookups, updates and inserts in a B+tree, which fits in the cache or is five times its size.
#include "pool/btree_pages.hpp"
#include "pool/experiments.hpp"

#include <algorithm>
#include <array>
#include <tuple>

namespace bufmap::bench::pool {
namespace {

enum class Operation { lookup, update, insert };

struct TreeLoad {
  const char* name;
  Operation operation;
  const char* description;
};

// Inserts come last, since they grow the tree.
constexpr std::array<TreeLoad, 3> kTreeLoads = {{
    {"btree_lookup", Operation::lookup, "Finds a random key, with no lock."},
    {"btree_update", Operation::update, "Changes a random key's value."},
    {"btree_insert", Operation::insert, "Inserts a random key."},
}};

// A tree in a warm cache.
template <class Pages>
class CachedTree {
 public:
  CachedTree(const Shape& shape, btree::Block leaves)
      : file_(leaves, shape.page_size, shape.memory), cache_(shape) {
    btree::User<Pages> user(cache_, file_);
    Random random(0);
    for (std::uint64_t left = std::min(16ULL * leaves, 4ULL * shape.buffers); left != 0; --left) {
      if (!user.look_up(even_key(random))) {
        throw std::runtime_error("a key was not found while the cache was warmed");
      }
    }
  }

  bool has_grown() const { return new_keys_ > static_cast<double>(file_.even_keys()) / 20; }

  void measure(Operation operation, Round& round) {
    // A seed that had been used would insert no new key.
    const std::uint64_t seed = std::uint64_t{++windows_} << 16;
    round.measure([&](Client& client) {
      btree::User<Pages> user(cache_, file_);
      client.run([&, random = Random(seed | client.index())]() mutable {
        const btree::Key key = even_key(random) + (operation == Operation::insert ? 1 : 0);
        return operation == Operation::lookup ? user.look_up(key) : user.change(key);
      });
      client.add("misses", static_cast<double>(user.misses()));
      client.add("new_keys", static_cast<double>(user.new_keys()));
    });
    new_keys_ += round.get("new_keys");
  }

 private:
  btree::Key even_key(Random& random) const {
    return 2 * btree::Key{random.below(static_cast<std::uint32_t>(file_.even_keys()))};
  }

  btree::File file_;
  typename Pages::Cache cache_;
  unsigned windows_ = 0;
  double new_keys_ = 0;
};

template <class Pages>
using TreeSlot = std::optional<CachedTree<Pages>>;
using Trees = std::tuple<TreeSlot<btree::BufmapPages>, TreeSlot<btree::ArrayPages>>;

template <class Pages>
void time_tree(Trees& trees, const Shape& shape, btree::Block leaves, Operation operation,
               Round& round) {
  auto& tree = std::get<TreeSlot<Pages>>(trees);
  if (!tree || tree->has_grown()) {
    tree.reset();
    require_memory(std::size_t{shape.buffers} + leaves, shape, "a tree");
    tree.emplace(shape, leaves);
  }
  Round warming = warming_for(round);
  tree->measure(operation, warming);
  tree->measure(operation, round);
  round.set("misses_per_step", per_step(round, "misses"));
  if (operation == Operation::insert) {
    round.set("new_key_share", std::min(per_step(round, "new_keys"), 1.0));
  }
}

void add_tree_load(Suite& suite, const Fixtures& fixtures, Shape shape, bool fits,
                   const TreeLoad& load) {
  const btree::Block leaves = fits ? shape.buffers / 4 : 5 * shape.buffers;
  shape.pages = fits ? shape.buffers : btree::File::room_for(leaves);
  const std::string place = (fits ? " in memory " : " evicting ") + size_name(shape.buffers);
  const Experiment experiment{
      .name = load.name + place,
      .description = load.description + std::string(fits ? " The tree fits in the cache."
                                                         : " The tree is five times the cache."),
      .seconds = 0.02};
  for (const unsigned clients : suite.sweep()) {
    const auto add = [&](const char* name, Role role, auto time) {
      const auto run = [=, operation = load.operation](Round& round) {
        time(fixtures.get<Trees>("btree" + place), shape, leaves, operation, round);
      };
      suite.add(experiment, {.contender = name, .role = role, .clients = clients, .run = run});
    };
    add("bufmap", Role::ours, &time_tree<btree::BufmapPages>);
    add("array", Role::baseline, &time_tree<btree::ArrayPages>);
  }
}

}  // namespace

std::vector<std::string> btree_load_names() { return names_of(kTreeLoads); }

void add_btree_loads(Suite& suite, const Fixtures& fixtures, const Shape& shape,
                     const std::vector<std::string>& loads) {
  // A split holds three pages, and keys are drawn with 32 bits.
  const std::uint64_t fewest = std::max(4 * std::ranges::max(suite.sweep()), 64U);
  const std::uint64_t most = UINT32_MAX / 5 / btree::Node::capacity(shape.page_size);
  if (shape.buffers < fewest || shape.buffers > most) {
    throw std::invalid_argument("--sizes: with these clients and pages, a B+tree needs from " +
                                std::to_string(fewest) + " to " + std::to_string(most) +
                                " buffers");
  }
  for (const bool fits : {true, false}) {
    for (const TreeLoad& load : kTreeLoads) {
      if (std::ranges::count(loads, load.name) != 0) {
        add_tree_load(suite, fixtures, shape, fits, load);
      }
    }
  }
}

}  // namespace bufmap::bench::pool
