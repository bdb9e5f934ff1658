#include "table/workload.hpp"

#include <algorithm>

namespace bufmap::bench {
namespace {

template <class Pick>
void draw_hits(Blocks blocks, Requests& requests, Pick pick) noexcept {
  for (unsigned i = 0; i < kGroup; ++i) {
    const std::uint32_t buffer = pick(i);
    requests.tags[i] = page_of(buffer, 0, blocks);
    requests.answers[i] = static_cast<BufferId>(buffer);
  }
}

}  // namespace

void Workload::draw(Random& source, Requests& requests) const noexcept {
  // These are copied, so that the compiler need not reload them after each store to `requests`.
  Random random = source;
  const std::uint32_t bound = stable();
  switch (load) {
    case Load::uniform:
    case Load::batch:
    case Load::unbatched:
    case Load::hint:
    case Load::hint_batch:
    case Load::step:
      draw_hits(blocks, requests, [&](unsigned) { return random.below(bound); });
      break;
    case Load::zipf: {
      const auto* run = &zipf[random.below(static_cast<std::uint32_t>(zipf.size() - kGroup))];
      draw_hits(blocks, requests, [run](unsigned i) { return run[i]; });
      break;
    }
    case Load::hot:  // The tag changes each round, so that no table is judged by one lucky slot.
      draw_hits(blocks, requests, [hot = Random(seed).below(bound)](unsigned) { return hot; });
      break;
    case Load::misses:
      for (unsigned i = 0; i < kGroup; ++i) {
        requests.tags[i] = page_of(random.next(), 1);
        requests.answers[i] = BUFMAP_NONE;
      }
      break;
    case Load::mixed:
      draw_hits(blocks, requests, [&](unsigned) { return random.below(bound); });
      for (BufferId& answer : requests.answers) {
        answer = random.below(10) == 0 ? BUFMAP_NONE : answer;
      }
      break;
    case Load::dependent:  // These three derive each request from the one before.
    case Load::hint_dependent:
    case Load::churn:
      break;
  }
  source = random;
}

}  // namespace bufmap::bench
