// Any bytes either are refused with a TraceError, or are a trace whose answers a table repeats.
#include <bufmap/table.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "support/shared_memory.hpp"
#include "traces/references.hpp"
#include "traces/trace.hpp"

namespace bufmap::bench {
namespace {

constexpr std::size_t kMaxBytes = 1 << 16;

void replay(const std::vector<Call>& calls) {
  test::Placed<Table> table({.capacity = peak_entries(calls) + 1, .max_clients = 1});
  Table::Client client = *table->attach();
  for (const Call& call : calls) {
    const auto answer = call.op == Op::insert  ? *client.insert(call.tag, call.buffer)
                        : call.op == Op::erase ? client.erase(call.tag)
                                               : client.lookup(call.tag);
    if (answer.value_or(BUFMAP_NONE) != call.result) {
      detail::fatal("the reader accepted a trace that the table answers differently");
    }
  }
}

// The pages must be numbered in the order of their first reference.
void check_references(std::string_view bytes, std::string_view file_name) {
  References references;
  try {
    references =
        parse_references(bytes, {.max_bytes = kMaxBytes, .max_references = 1 << 12}, file_name);
  } catch (const TraceError&) {
    return;
  }
  std::uint32_t distinct = 0;
  for (const std::uint32_t page : references.pages) {
    distinct += page == distinct ? 1 : 0;
    if (page >= distinct || distinct > references.distinct) {
      detail::fatal("the reader misnumbered a page");
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  constexpr const char* kNames[] = {"a.oracleGeneral", "a", "a.lis", "a", "a.spc", "a"};
  check_references(bytes, kNames[size % std::size(kNames)]);
  std::vector<Call> calls;
  try {
    calls = parse_trace(bytes, kMaxBytes);
  } catch (const TraceError&) {
    return 0;
  }
  replay(calls);
  for (const std::vector<Call>& part : split_by_tag(calls, 2)) {
    replay(part);
  }
  return 0;
}

}  // namespace bufmap::bench
