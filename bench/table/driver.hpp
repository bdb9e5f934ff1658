// The timed loops, which every contender's source file instantiates for its own map.
//
// A Map is built from a Sizing. Each client makes a Map::Handle from it, which has
//   BufferId lookup(tag)
//   BufferId or Present insert(tag, buffer), erase(tag)   what the tag mapped to before
// and may have lookup_batch(tags, answers) for kBatch tags, lookup_hint(tag) with its own batch
// form, set_client(index), and quiesce(), which is called between groups of operations. The Map may
// have drain() and placed_bytes().
#pragma once

#include "table/contender.hpp"

#include <bufmap/detail/table/hash.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

namespace bufmap::bench {

// Every contender uses bufmap's hash.
struct TagHash {
  using is_avalanching = std::true_type;  // Tells Boost and folly not to mix it again.
  using folly_is_avalanching = std::true_type;
  std::size_t operator()(const Tag& tag) const noexcept { return detail::hash(tag); }
};

// A map returns this where giving the old value too would cost it extra work.
struct Present {
  bool operator==(BufferId expected) const noexcept { return value == (expected != BUFMAP_NONE); }
  bool value;
};

template <class Map>
class Driver final : public Contender {
  using Handle = typename Map::Handle;

 public:
  static std::unique_ptr<Contender> make(const Sizing& sizing) {
    return std::make_unique<Driver>(sizing);
  }

  explicit Driver(const Sizing& sizing) : map_(sizing) {}

  const Call* apply(std::span<const Call> calls) override {
    Handle handle(map_);
    return apply(handle, calls);
  }

  void run(const Workload& work, Client& client) override {
    Handle handle(map_);
    set_client(handle, client);
    Random random(work.seed << 16 | client.index());
    switch (work.load) {
      case Load::dependent:
        return run_dependent(handle, work, random, client);
      case Load::batch:
      case Load::unbatched:
        return run_batches(handle, work, random, client);
      case Load::hint:
      case Load::hint_dependent:
      case Load::hint_batch:
        return run_hints(handle, work, random, client);
      case Load::step:
        return run_steps(handle, work, random, client);
      case Load::mixed:
      case Load::churn:
        return run_replacements(handle, work, random, client);
      default:
        return run_lookups(handle, work, random, client);
    }
  }

  void replay(std::span<const Call> calls, Client& client) override {
    Handle handle(map_);
    set_client(handle, client);
    std::size_t next = 0;
    client.run_in_groups([&] { quiesce(handle); },
                         [&](unsigned) {
                           next = next == calls.size() ? 0 : next;
                           return perform(handle, calls[next++]);
                         });
    if (next != 0 && apply(handle, calls.subspan(next)) != nullptr) {
      throw std::runtime_error("a wrong answer after the window");
    }
  }

  void drain() override {
    if constexpr (requires { map_.drain(); }) {
      map_.drain();
    }
  }

  std::size_t placed_bytes() const override {
    if constexpr (requires { map_.placed_bytes(); }) {
      return map_.placed_bytes();
    }
    return 0;
  }

 private:
  static void set_client([[maybe_unused]] Handle& handle, [[maybe_unused]] const Client& client) {
    if constexpr (requires { handle.set_client(client.index()); }) {
      handle.set_client(client.index());
    }
  }

  static void quiesce([[maybe_unused]] Handle& handle) {
    if constexpr (requires { handle.quiesce(); }) {
      handle.quiesce();
    }
  }

  static bool perform(Handle& handle, const Call& call) {
    if (call.op == Op::lookup) {
      return handle.lookup(call.tag) == call.result;
    }
    return call.op == Op::insert ? handle.insert(call.tag, call.buffer) == call.result
                                 : handle.erase(call.tag) == call.result;
  }

  static const Call* apply(Handle& handle, std::span<const Call> calls) {
    for (const Call& call : calls) {
      if (!perform(handle, call)) {
        return &call;
      }
      quiesce(handle);
    }
    return nullptr;
  }

  // The loop is flattened, so that every peer's lookup is inlined alike.
  [[gnu::flatten]] static void run_lookups(Handle& handle, const Workload& work, Random& random,
                                           Client& client) {
    Requests requests;
    work.draw(random, requests);
    const auto prepare = [&] {
      quiesce(handle);
      if (work.load != Load::hot) {
        work.draw(random, requests);
      }
    };
    client.run_in_groups(prepare, [&](unsigned i) {
      return handle.lookup(requests.tags[i]) == requests.answers[i];
    });
  }

  // A wrong hint is followed by the exact lookup, whose time counts against it.
  [[gnu::flatten]] static void run_hints(Handle& handle, const Workload& work, Random& random,
                                         Client& client) {
    Requests requests;
    std::array<BufferId, kBatch> found;
    if constexpr (requires { handle.lookup_hint(requests.tags[0]); }) {
      const auto prepare = [&] { work.draw(random, requests); };
      const auto corrected = [&](BufferId hint, const Tag& tag, BufferId answer) {
        const bool wrong = hint != answer;
        asm volatile("" : "+r"(hint));  // This stops the compiler from returning `answer` instead.
        if (wrong) [[unlikely]] {
          hint = handle.lookup(tag);
        }
        return hint;
      };
      const auto single = [&](unsigned i) {
        const Tag& tag = requests.tags[i];
        return corrected(handle.lookup_hint(tag), tag, requests.answers[i]) == requests.answers[i];
      };
      const auto batch = [&](std::size_t i) {
        handle.lookup_hint_batch(&requests.tags[i * kBatch], found.data());
        const auto is_right = [&](const BufferId& answer, BufferId hint) {
          return hint == answer ||
                 handle.lookup(requests.tags[&answer - requests.answers]) == answer;
        };
        const BufferId* answers = &requests.answers[i * kBatch];
        return std::equal(answers, answers + kBatch, found.begin(), is_right);
      };
      const auto link = [&](std::uint32_t buffer) {
        const Tag tag = work.page(buffer);
        const BufferId id = corrected(handle.lookup_hint(tag), tag, static_cast<BufferId>(buffer));
        return static_cast<std::uint32_t>(id);
      };
      if (work.load == Load::hint) {
        client.run_in_groups(prepare, single);
      } else if (work.load == Load::hint_batch) {
        client.run_in_groups(prepare, batch, kBatch);
      } else {
        run_chain(
            client, random, work.entries, [] {}, link);
      }
    }
  }

  // A buffer manager's whole step. It starts with a hint where the map has them.
  [[gnu::flatten]] static void run_steps(Handle& handle, const Workload& work, Random& random,
                                         Client& client) {
    Requests requests;
    const auto prepare = [&] {
      quiesce(handle);
      work.draw(random, requests);
    };
    client.run_in_groups(prepare, [&, descriptors = work.descriptors](unsigned i) {
      const Tag& tag = requests.tags[i];
      const auto is_in = [&](BufferId id) {
        const auto index = static_cast<std::uint32_t>(id);
        return index < descriptors.size() &&
               std::memcmp(&descriptors[index].tag, &tag, sizeof tag) == 0;
      };
      if constexpr (requires { handle.lookup_hint(tag); }) {
        if (is_in(handle.lookup_hint(tag))) [[likely]] {
          return true;
        }
      }
      return is_in(handle.lookup(tag));
    });
  }

  [[gnu::flatten]] static void run_dependent(Handle& handle, const Workload& work, Random random,
                                             Client& client) {
    run_chain(
        client, random, work.entries, [&] { quiesce(handle); },
        [&](std::uint32_t buffer) {
          return static_cast<std::uint32_t>(handle.lookup(work.page(buffer)));
        });
  }

  static void run_batches(Handle& handle, const Workload& work, Random& random, Client& client) {
    Requests requests;
    std::array<BufferId, kBatch> found;
    if constexpr (requires { handle.lookup_batch(requests.tags, found.data()); }) {
      const auto step = [&](std::size_t i) {
        const Tag* tags = &requests.tags[i * kBatch];
        if (work.load == Load::batch) {
          handle.lookup_batch(tags, found.data());
        } else {
          std::transform(tags, tags + kBatch, found.begin(),
                         [&](const Tag& tag) { return handle.lookup(tag); });
        }
        return std::equal(found.begin(), found.end(), &requests.answers[i * kBatch]);
      };
      client.run_in_groups([&] { work.draw(random, requests); }, step, kBatch);
    }
  }

  // A replacement is what a buffer manager does on a miss: look up, evict a victim, insert.
  static void run_replacements(Handle& handle, const Workload& work, Random& random,
                               Client& client) {
    ClockHand hand(work, client.index(), client.count(), random);
    Requests requests;
    std::fill_n(requests.answers, kGroup, BUFMAP_NONE);
    const auto prepare = [&] {
      quiesce(handle);
      work.draw(random, requests);
    };
    client.run_in_groups(prepare, [&](unsigned i) {
      if (requests.answers[i] != BUFMAP_NONE) {
        return handle.lookup(requests.tags[i]) == requests.answers[i];
      }
      const std::uint32_t victim = hand.next_victim();
      const auto buffer = static_cast<BufferId>(victim);
      const std::uint32_t generation = work.generations[victim]++;
      const Tag old_page = work.page(victim, generation);
      const Tag new_page = work.page(victim, generation + 1);
      return handle.lookup(new_page) == BUFMAP_NONE && handle.erase(old_page) == buffer &&
             handle.insert(new_page, buffer) == BUFMAP_NONE;
    });
  }

  Map map_;
};

}  // namespace bufmap::bench
