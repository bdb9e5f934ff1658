#include "c_api/segment.hpp"

namespace {

using namespace bufmap;
using namespace bufmap::detail;

struct SegmentRequest {
  Segment::Config config;
  SegmentOptions options;
};

Result<SegmentRequest> to_request(std::size_t capacity, const bufmap_segment_options* given) {
  SegmentRequest request{.config = {.capacity = capacity}, .options = {}};
  if (given == nullptr) {
    return request;
  }
  if (!all_zero(given->reserved)) {
    return Status::bad_option;
  }
  if (given->max_regions != 0) {
    request.config.max_regions = given->max_regions;
  }
  if (given->permissions != 0) {
    request.options.permissions = given->permissions;
  }
  if (given->timeout_ms != 0) {
    request.options.timeout = std::chrono::milliseconds(given->timeout_ms);
  }
  request.options.huge_pages = HugePages{given->huge_pages};
  request.options.read_only = given->read_only != 0;
  request.options.first_touch = given->first_touch != 0;
  return request;
}

template <class Make>
int new_segment(size_t capacity, const bufmap_segment_options* options, bufmap_segment** segment,
                Make make) {
  return new_handle(segment, [&] {
    const Result<SegmentRequest> request = to_request(capacity, options);
    return request ? make(*request) : request.status();
  });
}

SegmentName to_name(int kind, const char* name) { return {SegmentName::Kind{kind}, name}; }

}  // namespace

void bufmap_dump_cached_pages(int wanted) { dump_cached_pages(wanted != 0); }

int bufmap_segment_anonymous(size_t capacity, const bufmap_segment_options* options,
                             bufmap_segment** segment) {
  return new_segment(capacity, options, segment, [](const SegmentRequest& request) {
    return Segment::anonymous(request.config, request.options);
  });
}

int bufmap_segment_create(int kind, const char* name, size_t capacity,
                          const bufmap_segment_options* options, bufmap_segment** segment) {
  return new_segment(capacity, options, segment, [&](const SegmentRequest& request) {
    return Segment::create(to_name(kind, name), request.config, request.options);
  });
}

int bufmap_segment_open(int kind, const char* name, const bufmap_segment_options* options,
                        bufmap_segment** segment) {
  return new_segment(0, options, segment, [&](const SegmentRequest& request) {
    return Segment::open(to_name(kind, name), request.options);
  });
}

int bufmap_segment_create_or_open(int kind, const char* name, size_t capacity,
                                  const bufmap_segment_options* options, bufmap_segment** segment) {
  return new_segment(capacity, options, segment, [&](const SegmentRequest& request) {
    return Segment::create_or_open(to_name(kind, name), request.config, request.options);
  });
}

int bufmap_segment_remove(int kind, const char* name) {
  return to_code(Segment::remove(to_name(kind, name)));
}

size_t bufmap_segment_bytes(size_t capacity, const bufmap_segment_options* options) {
  const Result<SegmentRequest> request = to_request(capacity, options);
  return request ? to_bytes(Segment::bytes(request->config)) : 0;
}

int bufmap_segment_create_in(void* memory, size_t bytes, size_t capacity,
                             const bufmap_segment_options* options, bufmap_segment** segment) {
  return new_segment(capacity, options, segment, [&](const SegmentRequest& request) {
    return Segment::create(to_memory(memory, bytes), request.config);
  });
}

int bufmap_segment_open_in(void* memory, size_t bytes, bufmap_segment** segment) {
  return new_handle(segment, [&] { return Segment::open(to_memory(memory, bytes)); });
}

void bufmap_segment_close(bufmap_segment* segment) { destroy_private(segment); }

int bufmap_segment_get_stats(const bufmap_segment* segment, bufmap_segment_stats* stats) {
  if (segment == nullptr || stats == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Result<Segment::Stats> result = segment->segment.stats();
  *stats = result ? *result : Segment::Stats{};
  return to_code(result.status());
}

int bufmap_segment_region(bufmap_segment* segment, const char* name, size_t bytes,
                          bufmap_region_initializer initialize, void* context, void** memory) {
  if (segment == nullptr || name == nullptr || memory == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Result<Memory> region = segment->segment.region(name, bytes, [&](Memory fresh) {
    return Status{initialize != nullptr ? initialize(context, fresh.data(), fresh.size()) : 0};
  });
  *memory = region ? region->data() : nullptr;
  return to_code(region.status());
}

int bufmap_segment_find(const bufmap_segment* segment, const char* name, void** memory,
                        size_t* bytes) {
  if (segment == nullptr || name == nullptr || memory == nullptr) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Result<Memory> region = segment->segment.find(name);
  *memory = region ? region->data() : nullptr;
  if (bytes != nullptr) {
    *bytes = region ? region->size() : 0;
  }
  return to_code(region.status());
}

int bufmap_segment_list(const bufmap_segment* segment, bufmap_region* regions, size_t count) {
  if (segment == nullptr || (regions == nullptr && count != 0)) {
    return BUFMAP_E_NULL_ARGUMENT;
  }
  const Result<std::size_t> total = segment->segment.list({regions, count});
  return total ? static_cast<int>(*total) : to_code(total.status());
}
