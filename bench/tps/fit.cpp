#include "tps/fit.hpp"

#include "harness/defaults.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>
#include <stdexcept>

namespace bufmap::bench::tps {
namespace {

constexpr std::uint32_t kQuickScale = 16;

// The seconds that set-up takes in one thread of a Skylake Xeon at 2.0 GHz.
constexpr double kPerNewPage = 4e-6;
constexpr double kPerSelect = 4e-6;
constexpr double kPerUpdate = 12e-6;
constexpr double kPerCheckedPage = 3e-8;

std::string mebibytes(std::uint64_t pages) {
  return std::to_string((pages * kPageBytes + (1 << 19)) >> 20) + " MiB";
}

// A pool that keeps the original's ratio to the data.
std::size_t buffers_at(const Preset& preset, std::uint32_t scale) {
  const std::uint64_t original = (std::uint64_t{preset.pool_gib} << 30) / kPageBytes;
  return original * Schema(scale).pages() / Schema(preset.scale).pages();
}

std::string explain(const Preset& preset, const Fit& sizes) {
  const std::uint64_t pages = Schema(sizes.scale).pages();
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << preset.name << " runs at scale " << sizes.scale;
  if (sizes.scale < preset.scale) {
    text << ", scaled down " << 1.0 * preset.scale / sizes.scale << " times from " << preset.scale;
  }
  text << ": " << mebibytes(pages) << " of data and a pool of " << mebibytes(sizes.buffers) << ", "
       << 100.0 * static_cast<double>(sizes.buffers) / static_cast<double>(pages) << "% of it";
  return text.str();
}

std::uint32_t wanted_scale(const Preset& preset, const Request& request, const Host& host) {
  const std::size_t by_cpus =
      request.published ? preset.scale : preset.scale * host.cpus / preset.cpus;
  return static_cast<std::uint32_t>(
      std::clamp<std::size_t>(by_cpus, 1, request.quick ? kQuickScale : preset.scale));
}

// Each process maps everything, with eight bytes of page table for each page.
std::uint64_t bytes_needed(const Fit& sizes, const Request& request) {
  const std::uint64_t bytes = (Schema(sizes.scale).pages() + sizes.buffers) * kPageBytes;
  const std::size_t page = request.process_page_bytes;
  return bytes + (page == 0 ? 0 : bytes / page * 8 * request.most_clients);
}

}  // namespace

Host Host::of(const numa::Topology& topology, std::size_t cpus, std::size_t memory) {
  std::size_t in_nodes = 0;
  for (const numa::Node& node : topology.nodes()) {
    in_nodes += node.memory_bytes;
  }
  return {std::min(cpus, topology.cpus().size()),
          in_nodes == 0 ? memory : std::min(memory, in_nodes)};
}

Fit fit(const Preset& preset, const Request& request, const Host& host) {
  // Each client holds one buffer at a time, and the hand needs some to choose from.
  const std::size_t fewest_buffers = 2 * std::size_t{request.most_clients} + 16;
  const auto sizes_at = [&](std::uint32_t scale) {
    return Fit{scale, request.pool_bytes != 0
                          ? request.pool_bytes / kPageBytes
                          : std::max(buffers_at(preset, scale), fewest_buffers)};
  };

  Fit sizes = sizes_at(request.scale != 0 ? request.scale : wanted_scale(preset, request, host));
  while (request.scale == 0 && sizes.scale > 1 && bytes_needed(sizes, request) > host.memory / 2) {
    sizes = sizes_at(sizes.scale - 1);
  }

  if (sizes.buffers < fewest_buffers) {
    throw std::invalid_argument("--pool-size: " + std::to_string(request.most_clients) +
                                " clients need at least " +
                                std::to_string(fewest_buffers * kPageBytes / 1024) + "K");
  }
  if (const std::uint64_t bytes = bytes_needed(sizes, request); bytes > host.memory / 10 * 9) {
    throw std::invalid_argument(preset.name + " needs " + mebibytes(bytes / kPageBytes) +
                                " of memory, and " + mebibytes(host.memory / kPageBytes) +
                                " is free: lower --scale or --pool-size");
  }

  const auto pages = static_cast<double>(Schema(sizes.scale).pages());
  const auto buffers = static_cast<double>(sizes.buffers);
  // A large pool takes seconds to warm, beside which a longer window costs little.
  sizes.window = is_large(host.cpus) && !request.quick ? 1 : 0.2;
  sizes.round_set_up = std::min(pages, buffers) * (request.writes ? kPerUpdate : kPerSelect) +
                       (request.writes ? pages * kPerCheckedPage : 0);
  sizes.first_set_up = (pages + buffers) * kPerNewPage;
  sizes.explanation = explain(preset, sizes);
  return sizes;
}

}  // namespace bufmap::bench::tps
