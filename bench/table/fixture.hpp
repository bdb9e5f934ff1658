// The full tables of one size. Each is built when a round first needs it, and then kept.
#pragma once

#include "table/contender.hpp"

#include <map>
#include <optional>
#include <vector>

namespace bufmap::bench {

inline constexpr std::size_t kMostBytesPerEntry = 128;  // In any contender.

struct TableSettings {
  std::vector<const ContenderSpec*> contenders;
  unsigned max_clients = 0;
  unsigned ageing_passes = 0;  // How often every entry is replaced first: never, or twice or more.
  Blocks blocks = Blocks::scattered;
  bool huge_pages = false;
  Mapping::Kind memory = Mapping::Kind::small_pages;
};

class Fixture {
 public:
  Fixture(std::uint32_t entries, const TableSettings& settings);

  void measure(const ContenderSpec& spec, Load load, Round& round);

  // Dependent reads of random cache lines, in an array as large as bufmap's table.
  void measure_floor(Round& round);

 private:
  struct FullTable {
    explicit FullTable(std::uint32_t entries) : memory(entries * sizeof(std::uint32_t)) {}
    std::uint32_t* generations() const { return static_cast<std::uint32_t*>(memory.data()); }

    Mapping memory;
    std::unique_ptr<Contender> contender;
    double bytes_per_entry = 0;
  };

  FullTable& table(const ContenderSpec& spec);
  std::span<const BufferDescriptor> descriptors();
  void fill(FullTable& table) const;
  void age(FullTable& table) const;

  std::uint32_t entries_;
  const TableSettings& settings_;
  std::map<const ContenderSpec*, std::unique_ptr<FullTable>> tables_;
  std::vector<std::uint32_t> zipf_;
  std::optional<Mapping> floor_, descriptors_;
};

}  // namespace bufmap::bench
