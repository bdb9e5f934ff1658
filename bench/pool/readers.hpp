// The timed loops, compiled once for each kind of reader so that a read is not a virtual call.
//
// A Reader is one client of a cache:
//   std::uint32_t read(std::uint32_t page);   // Pins the page, returns its first word, and unpins.
//   std::uint32_t write(std::uint32_t page);  // Optional. Returns change_page(), under the lock.
//   std::uint64_t misses;
#pragma once

#include "pool/cache.hpp"

#include <array>
#include <stdexcept>
#include <string>

namespace bufmap::bench::pool {

// Says whether the page was the right one.
template <class Reader>
bool serve(Reader& reader, std::uint32_t request) {
  if constexpr (requires { reader.write(request); }) {
    if (request >= kWrite) {
      return reader.write(request - kWrite) == request - kWrite;
    }
  }
  return reader.read(request) == request;
}

template <class Reader>
std::uint64_t replay_with(Reader&& reader, std::span<const std::uint32_t> pages) {
  for (const std::uint32_t page : pages) {
    if (!serve(reader, page)) {
      throw std::runtime_error("page " + std::to_string(page % kWrite) + " was not read correctly");
    }
  }
  return reader.misses;
}

// Times step(requests, i) for each i below the round's group, on requests that are drawn ahead.
template <class Step>
void run_drawn(const Work& work, Client& client, Step step) {
  Random random(work.seed << 16 | client.index());
  std::array<std::uint32_t, kDraws> requests{};
  client.run_in_groups([&] { work.draw(random, requests); },
                       [&requests, step](unsigned i) mutable { return step(requests, i); });
}

template <class Reader>
void run_with(Reader&& reader, const Work& work, Client& client) {
  if (work.load == Load::dependent) {
    // Each page number is computed from the page before it, so the reads cannot overlap.
    run_drawn(work, client,
              [&reader, zero = std::uint32_t{0}](const auto& requests, unsigned i) mutable {
                zero = reader.read(requests[i] + zero) ^ requests[i];
                const bool right = zero == 0;
                asm volatile("" : "+r"(zero));  // Or the compiler would use the constant.
                return right;
              });
  } else if (work.load == Load::steady_uniform || work.load == Load::steady_skewed) {
    run_drawn(work, client,
              [&reader](const auto& requests, unsigned i) { return serve(reader, requests[i]); });
  } else {
    run_drawn(work, client, [&reader](const auto& requests, unsigned i) {
      return reader.read(requests[i]) == requests[i];
    });
  }
  client.add("misses", static_cast<double>(reader.misses));
}

template <class Kind>
std::unique_ptr<Cache> make_cache(const Shape& shape) {
  return std::make_unique<Kind>(shape);
}

// A cache whose clients are each a `Reader(Shared&)`.
template <class Shared, class Reader>
class CacheOf : public Cache {
 public:
  explicit CacheOf(const Shape& shape) : shared_(shape) {}

  std::uint64_t replay(std::span<const std::uint32_t> pages) override {
    return replay_with(Reader(shared_), pages);
  }
  void run(const Work& work, Access /*access*/, Client& client) override {
    run_with(Reader(shared_), work, client);
  }

 protected:
  Shared& shared() noexcept { return shared_; }

 private:
  Shared shared_;
};

}  // namespace bufmap::bench::pool
